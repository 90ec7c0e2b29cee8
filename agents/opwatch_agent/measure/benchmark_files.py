"""Finds a repository's benchmarks and their interpreter, and reads cases without an import."""

import ast
import contextlib
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from opwatch_agent.bench.cases import (
    PREFIX,
    DeclarationError,
    combinations,
    is_selected,
    suite_of,
    title,
)
from opwatch_agent.bench.declarations import DEFAULT_BACKEND
from opwatch_agent.errors import AgentError
from opwatch_agent.wire import Result

_PATTERN = f"{PREFIX}*.py"


def find_files(path: Path, root: Path = Path(), required: bool = True) -> list[Path]:
    """The file itself, or every bench_*.py under the folder. A relative path starts at `root`."""
    place = (root / path).resolve()
    if not (required or place.is_file()):
        return sorted(_walk(place)) if place.is_dir() else []
    if not place.exists():
        raise AgentError(f"{path} does not exist", f"Name a folder that holds {_PATTERN} files.")
    if place.is_file() and place.suffix != ".py":
        raise AgentError(f"{path} is not a Python file", f"Name a {_PATTERN} file or its folder.")
    if not (files := [place] if place.is_file() else sorted(_walk(place))):
        raise AgentError(
            f"there are no benchmarks in {path}",
            f"They are the files named {_PATTERN}. `opwatch-agent init` writes a first one.",
        )
    return files


def find_python(name: str | None, *folders: Path) -> str:
    """An interpreter on PATH, or in the first of `folders` that has it. By default the agent's."""
    if name is None:
        return sys.executable
    places = [str((folder / Path(name).expanduser()).absolute()) for folder in folders]
    # Links are not resolved: an environment is told by the path that its interpreter is called by.
    for candidate in places if os.sep in name else [name]:
        if python := shutil.which(candidate):
            return str(Path(python).absolute())
    raise AgentError(
        f"there is no interpreter {name}", "Name one such as .venv/bin/python or python3.12."
    )


def declared_cases(file: Path, patterns: Sequence[str]) -> list[Result]:
    """The selected cases of a file that cannot be imported, as far as its text shows them.

    A grid that is computed leaves its function without params. A file in which no benchmark can
    be made out is one case, named after the file.
    """
    suite = suite_of(file)
    try:
        module = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        module = ast.parse("")
    cases, selected = {}, []
    for name, keywords in _declarations(module):
        backend = str((keywords or {}).pop("backend", DEFAULT_BACKEND))
        grid: list[dict[str, object]] = []
        with contextlib.suppress(DeclarationError):
            grid = [] if keywords is None else [p for p, _ in combinations(name, keywords)]
        for params in grid or [{}]:
            key = backend, title(suite, name, params)
            cases[key] = Result(
                suite=suite, name=name, backend=backend, params=params, status="failed"
            )
            if not grid or is_selected(key[1], patterns):
                selected.append(key)
    if not cases:
        return [Result(suite=suite, name=file.name, backend=DEFAULT_BACKEND, status="failed")]
    return [cases[key] for key in dict.fromkeys(selected)]


def _walk(folder: Path) -> Iterator[Path]:
    """Hidden folders and Python environments hold other projects' benchmarks."""
    for entry in folder.iterdir():
        if entry.match(_PATTERN) and entry.is_file():
            yield entry
        elif entry.is_dir() and not (entry.name.startswith(".") or entry.is_symlink()):
            is_environment = any((entry / mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
            yield from () if is_environment else _walk(entry)


def _declarations(module: ast.Module) -> Iterator[tuple[str, dict[str, object] | None]]:
    """Each use of `benchmark`: the function's name, and the keywords if they are all literal."""
    constants = {
        target.id: node.value
        for node in module.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    for node in module.body:
        if isinstance(node, ast.FunctionDef):
            for decorator in node.decorator_list:
                call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
                if ast.unparse(call.func).split(".")[-1] == "benchmark":
                    yield node.name, _literal_keywords(call, constants)


def _literal_keywords(
    call: ast.Call, constants: Mapping[str, ast.expr]
) -> dict[str, object] | None:
    keywords = {}
    for keyword in call.keywords:
        if not keyword.arg:
            return None
        try:
            value = constants.get(ast.unparse(keyword.value), keyword.value)
            keywords[keyword.arg] = ast.literal_eval(value)
        except (TypeError, ValueError):
            return None
    return keywords
