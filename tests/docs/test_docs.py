"""The manual names everything that users can reach, and its commands and links work."""

import os
import re
import shlex
import subprocess

import pytest

from opwatch.settings import Settings
from opwatch.store.projects import ProjectSettings
from opwatch_agent import wire
from support import needs
from support.processes import BIN, free_port
from support.surface import product

PAGES = {
    page: page.read_text() for page in (needs.ROOT / "README.md", *needs.ROOT.glob("docs/*/*.md"))
}
MANUAL = "\n".join(PAGES.values())


def commands():
    """Those that do something, without the groups that hold them."""
    for program in product.PROGRAMS.items():
        for name, command in product.commands(*program):
            if not hasattr(command, "commands"):
                yield name, command


def options(command):
    shown = (param for param in command.params if not getattr(param, "hidden", False))
    return {name for param in shown for name in param.opts + param.secondary_opts if name[0] == "-"}


def shell_blocks(text):
    return re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_every_command_and_option_is_documented_on_a_page_that_names_the_command():
    undocumented = []
    for name, command in commands():
        pages = "\n".join(text for text in PAGES.values() if name in text)
        undocumented += [] if pages else [name]
        undocumented += [
            f"{name} {option}" for option in sorted(options(command)) if option not in pages
        ]
    assert undocumented == []


def test_every_setting_and_field_is_documented():
    variables = {f"OPWATCH_{name.upper()}" for name in Settings.model_fields}
    variables |= product.agent_variables()
    settings = PAGES[needs.ROOT / "docs/reference/settings.md"]
    assert [name for name in sorted(variables) if f"`{name}`" not in settings] == []
    models = (ProjectSettings, wire.Run, wire.Result, wire.Commit, wire.Device, wire.Build)
    assert [
        name for model in models for name in model.model_fields if f"`{name}`" not in MANUAL
    ] == []


@pytest.mark.only_on("sqlite")
def test_every_route_is_documented(api):
    def plain(text):
        return re.sub(
            r"\{\w+\}", "{}", text.replace("/api/v1", "").replace("/projects/{project}", "P")
        )

    manual = plain(MANUAL)
    paths = api.http.get("/openapi.json").json()["paths"]
    routes = [f"{method.upper()} {plain(path)}" for path in paths for method in paths[path]]
    assert [route for route in routes if not re.search(rf"{re.escape(route)}[`? ]", manual)] == []


def test_every_command_in_the_docs_exists_with_its_options():
    known = dict(commands())
    lines = "\n".join(shell_blocks(MANUAL)).replace("\\\n", " ")
    used = re.findall(r"(?:^|[\s(])(opwatch(?:-agent)? [a-z][^|&;)#>\n]*)", lines)
    assert len(used) > 30
    for line in used:
        words = shlex.split(line.partition(" -- ")[0].replace("'", "").replace('"', ""))
        command = known.get(" ".join(words[:2])) or known.get(" ".join(words[:3]))
        assert command, line
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= options(
            command
        ), line


@pytest.mark.only_on("sqlite")
def test_the_api_pages_example_runs(server):
    needs.program("curl", "apt install curl")
    example = shell_blocks(PAGES[needs.ROOT / "docs/reference/api.md"])[0]
    env = (
        os.environ | server.env | {"OPWATCH_URL": server.url, "PATH": f"{BIN}:{os.environ['PATH']}"}
    )
    done = subprocess.run(["bash", "-ec", example], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    commit, _, seconds, runs = done.stdout.splitlines()[-1].split(",")
    assert (commit, runs) == ('"7b28f95"', "1")
    assert float(seconds) == pytest.approx(0.411e-3, rel=1e-15, abs=0)


@pytest.mark.slow
def test_the_tutorial_ends_in_a_failed_gate(tmp_path):
    steps = "".join(shell_blocks(PAGES[needs.ROOT / "docs/guides/tutorial.md"]))
    script = "trap 'kill %1' EXIT\n" + steps.replace("8000", str(free_port()))
    people = {
        f"GIT_{who}_{what}": "tester"
        for who in ("AUTHOR", "COMMITTER")
        for what in ("NAME", "EMAIL")
    }
    env = os.environ | people | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert (done.returncode, "integers got worse" in done.stdout) == (1, True), (
        done.stdout + done.stderr
    )


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page, text in PAGES.items():
        for target, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", text)
        ):
            linked = (page.parent / target).resolve() if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", PAGES[linked], re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
                    for heading in headings
                ]
                assert anchor in slugs, f"{page.name}: {target}#{anchor}"
    readme = PAGES[needs.ROOT / "README.md"]
    assert [
        page.name
        for page in needs.ROOT.glob("docs/*/*.md")
        if str(page.relative_to(needs.ROOT)) not in readme
    ] == []
