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
        if name not in self._targets():
            raise AgentError(
                f"there is no {self.noun} named {name!r}",
                f"Choose from: {', '.join(self.names())}.",
            )

    def load(self, name: str) -> object:
        self.require(name)
        target = self._targets()[name]
        if name in self.built_in:
            return pkgutil.resolve_name(target)
        try:
            return pkgutil.resolve_name(target)
        except Exception as error:
            raise AgentError(
                f"the plug-in {self.noun} {name!r} cannot be loaded from {target}: {error}",
                "Mend or uninstall the package that provides it.",
            ) from None

    def _targets(self) -> dict[str, str]:
        targets = {
            name: target
            for name, target in self.built_in.items()
            if importlib.util.find_spec(target.partition(":")[0])
        }
        for point in entry_points(group=self.group):
            targets.setdefault(point.name, point.value)
        return targets
