"""The watch file: what to follow, how to build it and what to run."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from opwatch_agent import toml_files
from opwatch_agent.errors import AgentError
from opwatch_agent.measure.options import parse_options
from opwatch_agent.suites import Options
from opwatch_agent.wire import Better
from opwatch_agent.wire.fields import Document, Label, Segment, Text
from opwatch_agent.wire.jobs import Name
from opwatch_agent.wire.run import BUILD_RESULT


def _inside_checkout(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or {"..", ".git"} & set(path.parts) or not path.parts:
        raise ValueError("must be a file or folder inside the checkout, such as 'build/bin'")
    return str(path)


def _checkout_or_inside(text: str) -> str:
    return _inside_checkout(text) if not text or PurePosixPath(text).parts else "."


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _no_repeats(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


Words = Annotated[Text, Field(pattern=r"\S")]
Names = Annotated[
    list[Name], Field(min_length=1), BeforeValidator(_listed), AfterValidator(_no_repeats)
]
Seconds = Annotated[float, Field(gt=0, le=30 * 86400, strict=True)]


_KEYS_BY_KIND = {
    "suite": {"backend", "lib", "params"},
    "path": {"python", "params"},
    "command": {"unit", "better"},
}


class Step(Document):
    timeout: Seconds = 3600
    env: dict[Annotated[Text, Field(pattern=r"^[^=]+$")], Label] = Field(default_factory=dict)


class Recipe(Step):
    """How one variant is built."""

    command: Words
    artifacts: Annotated[
        list[Annotated[Text, AfterValidator(_inside_checkout)]], BeforeValidator(_listed)
    ] = Field(default_factory=list)
    metrics: Annotated[list[Literal["time", "size"]], BeforeValidator(_listed)] = Field(
        default_factory=list
    )

    @model_validator(mode="after")
    def _has_something_to_size(self) -> Self:
        if "size" in self.metrics and not self.artifacts:
            raise ValueError('the metric "size" needs `artifacts`')
        return self


class Bench(Step):
    name: Name
    build: Names | None = None
    devices: Names | None = None
    command: Words | None = None
    unit: Words | None = None
    better: Better | None = None
    suite: Name | None = None
    path: Annotated[Text, AfterValidator(_checkout_or_inside)] | None = None
    python: Words | None = None
    metrics: Annotated[list[Literal["memory", "energy"]], BeforeValidator(_listed)] = Field(
        default_factory=list
    )
    control: Annotated[bool, Field(strict=True)] = True
    backend: Name | None = None
    lib: Words | None = None
    params: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        kinds = [kind for kind in _KEYS_BY_KIND if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError("needs either `suite` or `command` or `path`, and only one of them")
        for kind, keys in _KEYS_BY_KIND.items():
            for key in sorted((keys & self.model_fields_set) - _KEYS_BY_KIND[kinds[0]]):
                raise ValueError(f"`{key}` goes with `{kind}`, not with `{kinds[0]}`")
        if self.path and not self.params.keys() <= {"reps", "threads", "cores"}:
            raise ValueError("with `path`, `params` takes only reps, threads and cores")
        if self.lib and not self.backend:
            raise ValueError('`lib` needs a `backend` to load it, such as "ggml"')
        if self.name == BUILD_RESULT:
            raise ValueError(f"the `name` {BUILD_RESULT!r} is kept for broken builds")
        return self

    def options(self, prefix: str = "params.") -> Options:
        return parse_options(self.params, prefix, [self.suite] if self.suite else [], self.backend)


class WatchFile(Document):
    project: Segment
    repo: Words
    branch: Name | None = None
    history: Annotated[int, Field(ge=0, strict=True)] = 30
    every: Annotated[int, Field(ge=1, strict=True)] = 1
    paths: Annotated[list[Words], BeforeValidator(_listed)] = Field(default_factory=list)
    pull_requests: Literal["never", "approved"] = "never"
    poll: Seconds = 60
    settle: Annotated[float, Field(ge=0, le=86400, strict=True)] = 30
    explain: Annotated[bool, Field(strict=True)] = True
    show_source: Annotated[bool, Field(strict=True)] = False
    """Whether an explanation holds the commit's changed lines, for all who may read the project."""
    cache: ByteSize = ByteSize(20 * 10**9)
    build: dict[Annotated[Text, Field(max_length=1000)], Recipe] = Field(default_factory=dict)
    """By variant. A single build has the variant ""."""
    bench: Annotated[list[Bench], Field(min_length=1)]

    @model_validator(mode="after")
    def _names_are_sound(self) -> Self:
        for index, bench in enumerate(self.bench):
            key = _key(("bench", index))
            if any(other.name == bench.name for other in self.bench[:index]):
                raise ValueError(f"{key}.name: another bench is already called {bench.name!r}")
            for variant in bench.build or []:
                if variant not in self.build:
                    known = ", ".join(filter(None, self.build)) or "none"
                    raise ValueError(
                        f"{key}.build: there is no [build.{variant}]; named builds: {known}"
                    )
        return self

    def variants(self, bench: Bench) -> list[str]:
        return bench.build or list(self.build) or [""]


def read_watch_file(path: Path) -> WatchFile:
    """The checked file, with a local `repo` made absolute. Every mistake is given with its key."""
    table = toml_files.read(path)
    try:
        watch = WatchFile.model_validate(table | {"build": _by_variant(table.get("build", {}))})
    except ValidationError as error:
        mistakes = "\n".join(f"{path}: {_explain(details)}" for details in error.errors())
        raise AgentError(mistakes) from None
    return watch.model_copy(update={"repo": _locate(watch.repo, path.absolute().parent)})


def bench_key(watch: WatchFile, bench: Bench) -> str:
    return _key(("bench", watch.bench.index(bench)))


def _by_variant(build: Any) -> Any:
    """Give `build = "make"` and a plain [build] table the shape of named builds."""
    if isinstance(build, str):
        return {"": {"command": build}}
    if isinstance(build, dict) and any(
        not isinstance(value, dict) or key == "env" for key, value in build.items()
    ):
        return {"": build}
    return build


def _locate(repo: str, folder: Path) -> str:
    """A local path starts at the watch file. As for git, a colon before any slash marks a URL."""
    if ":" in repo.partition("/")[0]:
        return repo
    return str((folder / Path(repo).expanduser()).resolve())


def _key(location: tuple[int | str, ...]) -> str:
    """A key as "bench[2].devices", counting from 1."""
    parts = [f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location]
    return "".join(part for part in parts if part not in (".", ".[key]")).lstrip(".")


def _explain(details: ErrorDetails) -> str:
    location = details["loc"]
    message = details["msg"].removeprefix("Value error, ")
    if details["type"] == "extra_forbidden":
        message = _unknown_key(location)
    elif details["type"] == "missing":
        message = "is required"
    elif location == ("bench",) and details["type"] == "list_type":
        message = "write each bench as [[bench]], with two brackets"
    elif details["type"] == "string_pattern_mismatch":
        message = "is not a variable's name" if location[-1] == "[key]" else "must not be blank"
    return f"{_key(location)}: {message}" if location else message


def _unknown_key(location: tuple[int | str, ...]) -> str:
    key = str(location[-1])
    table = WatchFile if len(location) == 1 else Bench if location[0] == "bench" else Recipe
    if key in WatchFile.model_fields:
        return "belongs at the top of the file, above the first [table]"
    return toml_files.unknown_key(key, table)
