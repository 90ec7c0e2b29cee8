"""`opwatch-agent init`: write a first benchmark and a watch file."""

import os
from pathlib import Path
from string import Template

from opwatch_agent.cli.project import Project

_TEMPLATES = Path(__file__).with_name("templates")
_FILES = (Path("benchmarks/bench_example.py"), Path("opwatch.toml"))


def init(project: Project = None) -> None:
    """Write a first benchmark and a watch file, at the root of the checkout.

    A file that exists is left as it is.
    """
    import tomlkit

    from opwatch_agent import checkout
    from opwatch_agent.terminal import say

    root = checkout.here() or Path.cwd()
    name = tomlkit.string(checkout.project_name(root, project)).as_string()
    for file in _FILES:
        if os.path.lexists(root / file):
            say(f"Kept {os.path.relpath(root / file)}, which exists already.")
            continue
        template = Template((_TEMPLATES / f"{file.name}.in").read_text(encoding="utf-8"))
        (root / file).parent.mkdir(exist_ok=True)
        (root / file).write_text(template.substitute(project=name), encoding="utf-8")
        say(f"Wrote {os.path.relpath(root / file)}")
    benchmarks, watch_file = (os.path.relpath(root / file.parts[0]) for file in _FILES)
    say(f"\nMeasure it now:\n  opwatch-agent run {benchmarks}/")
    say(f"Commit it, and then:\n  opwatch ab --bench {benchmarks}/")
    say(f"  opwatch-agent watch {watch_file}")
