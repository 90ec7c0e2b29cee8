"""What the words of `opwatch-agent run` ask for: which suites or benchmarks, on which devices."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from opwatch_agent import git
from opwatch_agent.host.devices import HostDevice, find_device
from opwatch_agent.measure import toolkit
from opwatch_agent.measure.benchmark_files import find_files, find_python
from opwatch_agent.measure.benchmarks import Benchmarks, default_devices, measure_benchmarks
from opwatch_agent.measure.collecting import Measurement, OnCase
from opwatch_agent.measure.measurement import measure
from opwatch_agent.measure.messages import Selection
from opwatch_agent.measure.supervisor import Supervision
from opwatch_agent.measure.targets import Target
from opwatch_agent.suites import SUITES, Options, load_suite


@dataclass(frozen=True)
class Task:
    """What makes one run."""

    device: HostDevice
    measure: Callable[[OnCase], Measurement]
    suites: Sequence[str] = ()
    """Its built-in or plug-in suites. A task of the user's own benchmarks has none."""


@dataclass(frozen=True)
class Planner:
    options: Options
    supervision: Supervision
    selection: Selection

    def for_suites(self, suites: Sequence[str], targets: Sequence[Target]) -> list[Task]:
        """A device runs the suites that it has kernels for, and each must run somewhere."""
        for suite in suites:
            if not any(suite in target.suites for target in targets):
                targets[0].require([suite])
        tasks = []
        for target in targets:
            defaults = (name for name in target.suites if load_suite(name).by_default)
            if names := [name for name in suites or defaults if name in target.suites]:
                given = target, names, self.options, self.supervision
                run = partial(measure, *given, selection=self.selection)
                tasks.append(Task(target.device, run, names))
        return tasks

    def for_paths(
        self, paths: Sequence[Path], python: str | None, device: str | None
    ) -> list[Task]:
        files = {file: _root_of(path) for path in paths for file in find_files(path)}
        interpreter = find_python(python, Path())
        benchmarks = Benchmarks(
            files,
            interpreter,
            devices_are_chosen=bool(device),
            toolkit=toolkit.describe(interpreter, _root_of(paths[0]), {}),
        )
        how = self.options, self.supervision, self.selection
        return [
            Task(chosen, partial(measure_benchmarks, benchmarks, chosen, *how))
            for chosen in ([find_device(device)] if device else default_devices())
        ]


def split(words: Sequence[str]) -> tuple[list[str], list[Path]]:
    """The suites and the paths. A suite's name wins over a folder's, which `./` then tells."""
    known = SUITES.names()
    paths = [
        word
        for word in words
        if word not in known
        and word
        and (os.sep in word or word.endswith(".py") or os.path.lexists(word))
    ]
    return list(dict.fromkeys(word for word in words if word not in paths)), list(map(Path, paths))


def _root_of(path: Path) -> Path:
    """The checkout. Without git it is the current folder, or else the one above the benchmarks."""
    folder = path.resolve() if path.is_dir() else path.resolve().parent
    return git.top_level(folder) or (
        Path.cwd() if folder.is_relative_to(Path.cwd()) else folder.parent
    )
