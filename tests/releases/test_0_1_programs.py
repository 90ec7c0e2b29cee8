"""Release 0.1, taken from git: its agent against today's server, and the other way round."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from opwatch_agent import Client, __version__
from opwatch_agent.client import ServerTooOldError
from support import needs, processes
from support.api import PROJECT, make_run, sha
from support.ggml_builds import NEW, copy_of
from support.lab import SCRIPTED, Lab, Repo, ThreadServer

RELEASE = "ce6bbcf"

pytestmark = [pytest.mark.slow, pytest.mark.only_on("sqlite")]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder with the release's files."""
    command = ["git", "archive", RELEASE]
    archive = subprocess.run(command, cwd=needs.ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {RELEASE}: use a clone that has the whole history")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.fixture
def lab(tmp_path, database, token):
    server = ThreadServer(database, token)
    with closing(server.api.http), closing(Lab(tmp_path, Repo(tmp_path / "repo"), server)) as made:
        yield made
    server.stop()


@pytest.fixture
def old_python(release, lab, tmp_path):
    """Runs Python in the lab's repository, with the `opwatch_agent` of the release or `source`."""
    env = lab.env | {
        "OPWATCH_AGENT_HOME": str(tmp_path / "agent"),
        "OPWATCH_HOST_LOCK": str(tmp_path / "host.lock"),
    }

    def run(*arguments, status=0, source=release):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | env | {"PYTHONPATH": str(source / "agents")},
            cwd=lab.repo.folder,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    assert run("-c", "import opwatch_agent as agent; print(agent.__file__)").startswith(
        str(release)
    )
    return run


def test_its_agent_uploads_gates_and_compares(lab, old_python, tmp_path):
    def agent(*arguments, **options):
        return old_python("-m", "opwatch_agent", *arguments, "--project", PROJECT, **options)

    def upload(ms):
        rows = [f"add_bias,{ms * share},ms" for share in (0.999, 1, 1.001, 1, 1.002)]
        (tmp_path / "results.csv").write_text("\n".join(["name,value,unit", *rows]))
        agent("upload", tmp_path / "results.csv", "--device", "b200")

    base = lab.commit()
    upload(1.0)
    lab.repo.git("switch", "--create", "harmless")
    lab.commit()
    upload(1.0)
    assert json.loads(agent("gate", "--format", "json"))["verdict"] == "pass"

    lab.repo.git("switch", "--create", "slower", base)
    slower = lab.commit()
    upload(2.0)
    assert "regression" in agent("gate", status=1)
    assert "2.000" in agent("compare", base, slower)
    lab.commit()
    agent("gate", status=3)


def test_its_watch_serves_a_confirmation_and_a_bisection(lab, old_python, release):
    for number in range(28):
        lab.commit(ms=2 if number >= 17 else 1)
    lab.configure("history = 28\nevery = 4")

    old_python(release / "tests/support/quick_agent.py", "watch", lab.file, "--until-idle")

    jobs = [(job["kind"], job["state"]) for job in lab.api.items("jobs")]
    assert jobs == [("bisect", "done"), ("confirm", "done")]
    refusal = lab.api.request("POST", "incidents/1/explanation")
    assert (refusal.status_code, "no agent that explains" in refusal.text) == (409, True)
    script = f"""if True:
        from opwatch_agent import Client
        [incident] = Client().incidents({PROJECT!r})
        print(incident.kind, incident.last_good, incident.first_bad)"""
    assert old_python("-c", script).split() == ["regression", *lab.repo.shas[16:18]]


def test_todays_watch_goes_on_with_its_commits_series_and_epochs(lab, old_python, release):
    def watch(source):
        quick = source / "tests/support/quick_agent.py"
        old_python(quick, "watch", lab.file, "--until-idle", source=source)
        return lab.api.series()

    params = "{lanes = 64, steps = 64, reps = 1, threads = 1}"
    suite = f'[[bench]]\nname = "dot4"\nsuite = "dot4"\nbackend = "cpu"\nparams = {params}'
    lab.configure(benches=f"{SCRIPTED}\n{suite}")
    base = lab.commit()
    series = watch(release)
    # The same artifacts again, so the build's hash must not move either.
    head = lab.repo.commit()

    assert [row["id"] for row in watch(needs.ROOT)] == [row["id"] for row in series]
    assert (lab.logged("run"), len(lab.api.items("agents"))) == ([0, 1], 1)
    for name in ("add_bias", "alu"):
        before, after = lab.api.points(name)
        assert (before["commit"], after["commit"], after["epoch"]) == (base, head, before["epoch"])
    runs = lab.runs()
    assert {run["environment"]["agent"] for run in runs} == {"0.1.0", __version__}
    assert len({run["build"]["hash"] for run in runs if run["bench"] == "kernels"}) == 1


def test_the_cases_of_its_suites_are_still_the_same_cases(old_python):
    script = """if True:
        from opwatch_agent.suites import Options, load_suite
        for suite in "ops", "dot4", "gdn", "elementwise", "postops", "peak":
            for quick in False, True:
                for case in load_suite(suite).cases(Options(quick=quick)):
                    print(suite, case.name, sorted(case.params.items()), case.version, case.unit)"""
    released = set(old_python("-c", script).splitlines())
    assert len(released) > 50
    assert released <= set(old_python("-c", script, source=needs.ROOT).splitlines())


def test_its_ggml_series_go_on_when_todays_agent_adds_the_toolkit(lab, old_python, tmp_path):
    needs.module("gguf", "pip install gguf")
    lib = copy_of(NEW, tmp_path / "lib")
    elementwise = "elementwise", "--layout", "outer"

    def measure(python, *cases):
        options = ["--backend", "ggml", "--lib", lib, "--quick", "--threads", 1, "--reps", 3]
        python("-m", "opwatch_agent", "run", *cases, *options, "--project", PROJECT)

    def todays_python(*arguments):
        return old_python(*arguments, source=needs.ROOT)

    base = lab.commit()
    measure(old_python, *elementwise)
    # A suite that has no history is the first to report the toolkit.
    measure(todays_python, "llm", "-k", "rms_norm")
    head = lab.commit()
    measure(todays_python, *elementwise)
    [device] = lab.api.get("gate", head=head)["devices"]
    assert (device["base"], device["cases"]) == (base, 3)

    main = (lib / "libggml.so").resolve()
    main.write_bytes(re.sub(rb"(GCC: \([^\0]*\) )\d", rb"\g<1>9", main.read_bytes()))
    head = lab.commit()
    measure(todays_python, *elementwise)
    assert lab.api.get("gate", head=head)["verdict"] == "no_baseline"

    before, added, changed = (point["epoch"] for point in lab.api.points("sub"))
    assert before == added != changed


def test_todays_client_uses_its_server_and_is_told_what_that_lacks(release, tmp_path):
    url = f"sqlite:///{tmp_path}/opwatch.db"
    env = {"PYTHONPATH": f"{release}/app:{release}/agents", "OPWATCH_DATABASE_URL": url}
    token = processes.run("opwatch", "token", "create", "ci", env=env).stdout.strip()
    server = processes.ServerProcess(url, tmp_path / "server.log", "--no-worker", env=env)
    with ExitStack() as cleanup:
        cleanup.callback(server.stop)
        client = cleanup.enter_context(Client(server.url, token))
        for number in range(2):
            client.post_run(make_run(number))
        assert [row.ratio for row in client.compare(PROJECT, sha(0), sha(1))] == [1]
        assert client.gate(PROJECT, sha(1)).head == sha(1)

        with pytest.raises(ServerTooOldError, match="the route GET /api/v1/projects/ggml/policy"):
            client.policy(PROJECT)
        with pytest.raises(ServerTooOldError, match="the parameter `later`"):
            client.series(PROJECT, later="1")
        with pytest.raises(ServerTooOldError, match="the field `later`"):
            client.send("POST", "/runs", json=make_run(2, later=1))
