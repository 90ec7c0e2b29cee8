"""Finds suites and backends by name, built in or from entry points, without importing the rest."""

import importlib.util
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points

from opwatch_agent.errors import AgentError


@dataclass(frozen=True)
class Registry:
    noun: str
    group: str
    built_in: Mapping[str, str]
    """Each name's "module:attribute"."""

    def names(self) -> list[str]:
        return list(self._targets())

    def require(self, name: str) -> None:
        if not self._is_built_in(name) and name not in self._targets():
            raise AgentError(
                f"there is no {self.noun} named {name!r}",
                f"Choose from: {', '.join(self.names())}.",
            )

    def load(self, name: str) -> object:
        if self._is_built_in(name):
            return pkgutil.resolve_name(self.built_in[name])
        self.require(name)
        target = self._targets()[name]
        try:
            return pkgutil.resolve_name(target)
        except Exception as error:
            raise AgentError(
                f"the plug-in {self.noun} {name!r} cannot be loaded from {target}: {error}",
                "Mend or uninstall the package that provides it.",
            ) from None

    def _is_built_in(self, name: str) -> bool:
        target = self.built_in.get(name)
        return bool(target and importlib.util.find_spec(target.partition(":")[0]))

    def _targets(self) -> dict[str, str]:
        """This reads every installed package's entry points, which takes a while."""
        targets = {name: self.built_in[name] for name in filter(self._is_built_in, self.built_in)}
        for point in entry_points(group=self.group):
            targets.setdefault(point.name, point.value)
        return targets
