"""Explaining a change that the server asks about, from this watch's own builds of two commits."""

import shlex
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from opwatch_agent.errors import AgentError
from opwatch_agent.explain import artifacts, document, outputs, sampling
from opwatch_agent.explain.added_time import Sampled
from opwatch_agent.explain.artifacts import Files
from opwatch_agent.explain.changed_files import with_changed_files
from opwatch_agent.explain.sampling import Samples
from opwatch_agent.explain.tools import ToolError
from opwatch_agent.host.devices import HostDevice, find_device
from opwatch_agent.host.lock import host_lock
from opwatch_agent.watch import benches
from opwatch_agent.watch.builds import Built, artifact_names
from opwatch_agent.watch.config import Bench, WatchFile
from opwatch_agent.wire.explanation import Explanation
from opwatch_agent.wire.jobs import ExplanationTask

_STORED_DETAIL = document.Detail(functions=50, with_code=6, code_lines=400)


def explain(
    task: ExplanationTask,
    commits: tuple[str, str],
    watch: WatchFile,
    bench: Bench,
    build: Callable[[str], Built],
    say_waiting: Callable[[], None],
) -> Explanation:
    """Raises AgentError if a commit does not build."""
    device, recipe = find_device(task.device), watch.build.get(task.variant)
    files: list[Files] = []
    samples: list[Samples] = []
    warnings: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        for sha in commits:
            built = build(sha)
            if built.problem:
                raise AgentError(f"at {sha[:7]}, {built.problem}")
            with host_lock(say_waiting):
                # The next build takes this one's place.
                patterns = recipe.artifacts if recipe else []
                files.append(_copy_artifacts(built.folder, patterns, Path(scratch, sha)))
                try:
                    if not warnings:
                        samples.append(_sample(task, bench, built, device))
                except ToolError as error:
                    warnings.append(sampling.not_sampled(error))
        if not any(files):
            warnings.append("The build made no machine code. If it does, name it in `artifacts`.")
        sampled = None
        if len(samples) == len(commits):
            sampled = Sampled(samples[0], samples[1], task.slowdown, harnessed=not bench.command)
        with host_lock(say_waiting):
            explanation = document.explain(
                files[0], files[1], _STORED_DETAIL, sampled, tuple(warnings), device.cards[0].arch
            )
    return _fitted(with_changed_files(explanation, built.folder, *commits, watch.show_source))


def _copy_artifacts(tree: Path, patterns: list[str], folder: Path) -> Files:
    named = {name: tree / name for name in artifact_names(tree, patterns)}
    files = named if patterns else outputs.built_files(tree)
    copies = {name: folder / name for name, path in files.items() if not path.is_symlink()}
    for name, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        if (size := files[name].stat().st_size) <= artifacts.MOST_FILE_BYTES:
            shutil.copyfile(files[name], copy)
        else:
            # It is refused by its size alone, so an empty file of that size stands in for it.
            with copy.open("wb") as stand_in:
                stand_in.truncate(size)
    return copies


def _sample(task: ExplanationTask, bench: Bench, built: Built, device: HostDevice) -> Samples:
    command = bench.command or sampling.harness_command(
        shlex.split(benches.run_command_line(bench, device))[1:], task.case_name
    )
    return sampling.sample_on(device, command, built.folder, bench.env, bench.timeout)


def _fitted(explanation: Explanation) -> Explanation:
    """Names of templates can be very long, so the last functions go until the rest fits."""
    while explanation.functions and not explanation.fits():
        kept = explanation.functions[: len(explanation.functions) // 2]
        explanation = explanation.model_copy(update={"functions": kept})
    if not explanation.fits():
        raise AgentError("the explanation is larger than a server stores")
    return explanation
