"""Who has the last word on a run: the user's options, then the file, then the uploading host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opwatch.errors import Invalid
from opwatch.importers import ggml, names, values
from opwatch.importers.rows import Draft, Row, brief
from opwatch_agent.wire import Better, Commit, Device, Result

# Facts about the one card that the host expected the file to be about.
_CARD_KEYS = ("card", "power")


@dataclass(frozen=True)
class Options:
    """What the user states. It wins over the file."""

    project: str | None = None
    commit: str | None = None
    branch: str | None = None
    device: str | None = None
    suite: str | None = None
    backend: str | None = None
    variant: str | None = None
    format: str | None = None
    better: Better | None = None
    """For units that imply no direction."""
    unit: str | None = None
    """For values whose file names none."""
    name_pattern: str | None = None
    split_names: Callable[[str, Sequence[str]], list[names.Parts | None]] = names.split
    """Applies the pattern. A server passes one that cannot run for ever."""
    host: Draft | None = None
    """What the uploading host knows. It only fills in, but for its name for the device."""

    def for_results(self) -> dict[str, str]:
        stated = {"suite": self.suite, "backend": self.backend, "variant": self.variant}
        return {key: text for key, text in stated.items() if text}

    @property
    def is_for_processor(self) -> bool:
        """A watch hides the cards from a bench that it runs on the processor."""
        host = self.host or Draft()
        is_watched = bool(host.bench and host.device and host.device.kind == "cpu")
        return is_watched or self.backend in ggml.CPU_BACKENDS

    def apply(self, first: Row, results: list[Result], *, one_device: bool) -> Draft:
        """The run that starts with this row."""
        run = first.run
        fields = _known(run)
        if self.commit:
            fields["commit"] = _joined(Commit(sha=self.commit), run.commit)
        if self.device and not (run.device and run.device.name == self.device):
            fields["device"] = _renamed(run.device, Device(name=self.device))
        fields |= {key: text for key in ("project", "branch") if (text := getattr(self, key))}
        if self.host and first.scope != "history":
            fields |= self._from_host(self.host, Draft(**fields), first, one_device)
        if first.scope == "history" and "device" not in fields:
            fields["device"] = values.device(results[0].suite)
        if fields != _known(run) or self.for_results() or self.name_pattern:
            # The file's id stands for the run as the file has it.
            fields.pop("id", None)
        return Draft(**fields | {"results": results})

    def _from_host(self, host: Draft, run: Draft, first: Row, one_device: bool) -> dict[str, Any]:
        offered = _known(host)
        if first.scope == "runs":
            # opwatch's own runs may have been carried here from another machine.
            lacking = ("commit", "branch") if not run.commit else ()
            offered = {key: offered.get(key) for key in (*lacking, "device")}
        fields = {
            key: value
            for key, value in offered.items()
            if value and key not in ("id", "results") and not getattr(run, key)
        }
        if first.scope == "runs":
            return fields
        if run.commit and host.commit:
            fields["commit"] = _joined(run.commit, host.commit)
        environment = host.environment
        if host.device and one_device and self._is_about(first.run.device, host.device):
            fields["device"] = _renamed(first.run.device, host.device)
        elif host.device:
            environment = {k: v for k, v in environment.items() if k not in _CARD_KEYS}
        return fields | {"environment": environment | run.environment}

    def _is_about(self, in_file: Device | None, of_host: Device) -> bool:
        """A card's results are not the host's processor's, nor the other way round."""
        if self.device:
            return self.device == of_host.name
        return not (in_file and in_file.kind and of_host.kind and in_file.kind != of_host.kind)


def _known(document: Draft | Commit | Device) -> dict[str, Any]:
    fields = {key: getattr(document, key) for key in document.model_fields_set}
    return {key: value for key, value in fields.items() if value is not None}


def _joined(commit: Commit, other: Commit | None) -> Commit:
    """The commit, with what is known under its longer or shorter hash."""
    if other is None or not _same_commit(commit.sha, other.sha):
        return commit
    return Commit(**_known(other) | _known(commit) | {"sha": max(commit.sha, other.sha, key=len)})


def _renamed(device: Device | None, stated: Device) -> Device:
    """A device under the name that its user gives it. The file's text becomes the model."""
    facts = {"model": device.name} | _known(device) if device else {}
    return Device(**facts | _known(stated))


def _same_commit(a: str, b: str) -> bool:
    short, long = sorted((a, b), key=len)
    return a == b or (len(short) >= 7 and len(long) in (40, 64) and long.startswith(short))


def refuse_to_merge(rows: list[Row], options: Options) -> None:
    """One value for an input that has several would turn different things into reruns."""
    shas = sorted({row.run.commit.sha for row in rows if row.run.commit})
    known = {
        "device": {row.run.device.name for row in rows if row.run.device},
        "commit": {
            a for a, b in zip(shas, [*shas[1:], ""], strict=False) if not _same_commit(a, b)
        },
    } | {key: {getattr(row.result, key) for row in rows} - {""} for key in options.for_results()}
    for option, texts in known.items():
        if getattr(options, option) and len(texts) > 1:
            listed = brief(", ".join(sorted(texts)[:4])) + ", …" * (len(texts) > 4)
            raise Invalid(
                f"--{option} names one {option}, but the input has {len(texts):,}: {listed}. "
                f"Leave --{option} out, or import each {option}'s results on their own.",
                option,
            )
