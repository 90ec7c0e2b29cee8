"""Each distribution, installed outside the checkout with nothing but what it declares."""

import ast
import json
import os
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opwatch_agent.extras import EXTRAS
from support import needs, processes
from support.needs import ROOT
from support.pages import read

SERVER, AGENT = (
    tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
    for folder in (".", "agents")
)
MEASURE = ("run", "dot4", "--backend", "cpu", "--quick", "--project", "demo", "--commit", "v1")
# SQLAlchemy imports the driver by its name in a URL, and the pages serve a file of Plotly's.
USED_BY_NAME = {"psycopg", "plotly"}


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def without_the_extra(backend):
    """What the agent says of a backend whose libraries are not installed."""
    arguments = ("run", "ops", "--backend", backend, "--quick")
    return processes.run("opwatch-agent", *arguments, check=False).stderr


def closure(requirements, extras=("",)):
    """The names of these distributions, and of all that they need."""
    for requirement in map(Requirement, requirements):
        if not requirement.marker or any(
            requirement.marker.evaluate({"extra": extra}) for extra in extras
        ):
            yield requirement.name
            yield from closure(metadata.requires(requirement.name) or (), ("", *requirement.extras))


def lend(requirements, folder):
    """Link the tests' own copies of some distributions into a folder, which needs no network."""
    distributions = map(metadata.distribution, set(closure(requirements)))
    tops = {
        distribution.locate_file(file.parts[0])
        for distribution in distributions
        for file in distribution.files
    }
    for top in tops:
        if top.name not in ("..", "__pycache__"):
            (folder / top.name).symlink_to(top)
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository that holds the unpacked source distribution."""
    folder = tmp_path_factory.mktemp("source")
    call(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder, cwd=ROOT)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    (tree,) = filter(Path.is_dir, folder.iterdir())
    git = (needs.program("git", "apt install git"), "-c", "user.name=T", "-c", "user.email=t@t")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Release"]):
        call(*git, *arguments, cwd=tree)
    return tree


@pytest.fixture
def install(tmp_path, tmp_path_factory, monkeypatch):
    """Installs into a new environment, whose commands `processes` then runs."""
    needs.program("cc", "apt install gcc")

    def into_a_new_environment(what, project):
        home = tmp_path / "venv"
        venv.create(home, symlinks=True)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
        lend(project["dependencies"], site)
        builder = {"PYTHONPATH": str(lend(["hatchling"], tmp_path_factory.mktemp("builder")))}
        pip = (sys.executable, "-m", "pip", "--python", home / "bin/python", "install")
        offline = ("--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile")
        call(*pip, *offline, what, env=os.environ | builder)
        monkeypatch.setattr(processes, "BIN", home / "bin")
        monkeypatch.delenv("PYTHONPATH", raising=False)
        monkeypatch.chdir(tmp_path)
        return site

    return into_a_new_environment


@pytest.mark.parametrize("route", ["wheel", "git"])
@pytest.mark.slow
def test_the_installed_server_takes_and_shows_what_its_agent_measures(
    route, source, install, tmp_path
):
    what = f"git+{source.as_uri()}"
    if route == "wheel":
        call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=source)
        what = next(tmp_path.glob("*.whl"))
    site = install(what, SERVER)
    packed = {"app/opwatch": "opwatch", "agents/opwatch_agent": "opwatch_agent"}
    for folder, place in (
        packed | {it: f"opwatch/{it}" for it in ("migrations", "static")}
    ).items():
        for file in (ROOT / folder).rglob("[!.]*.*"):
            installed = site / place / file.relative_to(ROOT / folder)
            assert installed.exists() or file.suffix == ".pyc"
    assert "pip install 'opwatch[opencl]'" in without_the_extra("opencl")

    server = processes.ServerProcess(f"sqlite:///{tmp_path}/opwatch.db", tmp_path / "log")
    try:
        token = processes.run("opwatch", "token", "create", "lab", env=server.env).stdout.strip()
        env = {"OPWATCH_URL": server.url, "OPWATCH_TOKEN": token}
        processes.run("opwatch-agent", *MEASURE, env=env)
        server.wait_for_analysis()
        with httpx.Client(base_url=server.url, timeout=60) as http:
            series = http.get("/api/v1/projects/demo/series?suite=dot4").json()["items"][0]
            points = http.get(f"/api/v1/projects/demo/series/{series['id']}/points").json()["items"]
            assert [point["commit"] for point in points] == ["v1"]
            page = read(http.get("/p/demo"))
            assert series["name"] in page.text
            assets = [it for it in page.values("src") + page.values("href") if "/static/" in it]
            assert {http.get(asset).status_code for asset in assets} == {200}
    finally:
        server.stop()


@pytest.mark.slow
def test_the_agent_installs_and_measures_without_the_servers_libraries(source, install):
    site = install(f"git+{source.as_uri()}#subdirectory=agents", AGENT)
    present = {path.name for path in site.iterdir()}
    assert "opwatch_agent" in present
    assert present.isdisjoint({"opwatch", "fastapi", "sqlalchemy", "scipy"})
    run = json.loads(processes.run("opwatch-agent", *MEASURE, "--output", "-").stdout)
    assert {measured["status"] for measured in run["results"]} - {"skipped"} == {"ok"}
    assert any(measured.get("verified") for measured in run["results"])
    for extra in EXTRAS:
        assert f"pip install 'opwatch-agent[{extra}]'" in without_the_extra(extra)


def test_both_distributions_ask_the_same_for_the_agent():
    assert SERVER["dependencies"][: len(AGENT["dependencies"])] == AGENT["dependencies"]
    assert SERVER["optional-dependencies"].items() >= AGENT["optional-dependencies"].items()
    assert set(AGENT["optional-dependencies"]) == {*EXTRAS, "cuda12", "explain", "llm"}
    assert SERVER["requires-python"] == AGENT["requires-python"]


@pytest.mark.slow
def test_every_dependency_is_imported():
    providers = metadata.packages_distributions()

    def imported_in(package):
        trees = (ast.parse(file.read_text()) for file in (ROOT / package).rglob("*.py"))
        nodes = [node for tree in trees for node in ast.walk(tree)]
        modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        modules |= {it.name for node in nodes if isinstance(node, ast.Import) for it in node.names}
        tops = {module.partition(".")[0] for module in modules if module}
        return {canonicalize_name(name) for top in tops for name in providers.get(top, ())}

    def declared(project):
        return {Requirement(requirement).name for requirement in project["dependencies"]}

    assert declared(AGENT) - imported_in("agents/opwatch_agent") == set()
    assert declared(SERVER) - declared(AGENT) - imported_in("app") == USED_BY_NAME
