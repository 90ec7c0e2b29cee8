"""The commands and the client against a real `opwatch serve`. Each test has its own project."""

import gzip
import io
import json
import os
import re
import subprocess
import sys
import textwrap
import uuid
from contextlib import closing

import pytest

from opwatch.services.access import tokens
from opwatch.store.schema import open_database
from opwatch_agent import Client, git
from opwatch_agent.client import RefusedError, api
from opwatch_agent.host.devices import find_device
from support import needs
from support.lab import Repo
from support.processes import BIN, ServerProcess

CSV = b"name,value,unit\ngelu_erf,0.5,ms\n"
DOCS = needs.ROOT / "docs"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    url = f"sqlite:///{folder}/opwatch.db"
    with closing(open_database(url)) as database, database.write() as db:
        made = {role: tokens.create(db, role, role) for role in ("read", "ci")}
    process = ServerProcess(url, folder / "log")
    process.tokens = made
    yield process
    process.stop()


@pytest.fixture
def client(lab, monkeypatch):
    monkeypatch.setenv("OPWATCH_URL", lab.url)
    monkeypatch.setenv("OPWATCH_TOKEN", lab.tokens["ci"])
    with Client() as opened:
        yield opened


@pytest.fixture
def project():
    return f"µ kernels #{uuid.uuid4().hex[:8]}"


@pytest.fixture
def repo(tmp_path, monkeypatch, project):
    made = Repo(tmp_path / project)
    made.commit()
    monkeypatch.chdir(made.folder)
    return made


@pytest.fixture
def measure(client, project):
    """Post a run that does not tell its commit's parents."""

    def post(sha, milliseconds, branch="main", device="b200"):
        samples = [milliseconds * wobble for wobble in (0.999, 1, 1.001, 1, 1)]
        result = {"name": "add_bias", "unit": "ms", "samples": samples}
        run = {"commit": {"sha": sha}, "device": {"name": device}, "results": [result]}
        return client.post_run(run | {"project": project, "branch": branch})

    return post


@pytest.fixture
def pull_request(repo, measure):
    """A commit that is 30% slower than its fork point. Main has since become slower still."""
    for number in range(8):
        measure(repo.commit(), 1 + 0.002 * (number % 3))
    repo.git("branch", "feature")
    measure(repo.commit(), 2)
    repo.git("switch", "feature")
    measure(repo.commit(), 1.3, branch="feature")
    return repo.shas[-1]


def test_a_pull_request_fails_against_its_fork_point_until_it_is_accepted(
    agent, repo, pull_request
):
    failed = agent("gate", "--require", "b200")
    assert failed.code == 1, failed
    assert f"Fail: {pull_request[:7]} against {repo.shas[-3][:7]}" in failed.out
    assert re.search(r"add_bias +b200 +1\.00 ms +1\.30 ms +1\.297 +regression", failed.out)
    assert agent("accept", "--series", "gelu*").code == 0
    assert agent("gate").code == 1
    assert agent("accept", "--series", "add_*", "--note", "More accurate").code == 0
    assert agent("gate").code == 0
    assert agent("gate", "--require", "h100", "--wait", "0.3").code == 3


def test_a_stale_clones_gate_leaves_the_head_where_it_is(agent, client, project, repo, measure):
    old, new = repo.shas[0], repo.commit()
    measure(old, 1), measure(new, 1)
    assert agent("commits").code == 0
    repo.git("reset", "--hard", old)
    agent("gate")
    (series,) = client.series(project)
    assert [point.commit for point in client.points(project, series)] == [old, new]


def test_a_gate_on_a_misspelt_project_is_an_error_and_creates_nothing(agent, client, repo):
    ended = agent("gate", "--project", "gmml")
    assert (ended.code, "gmml" in ended.err) == (2, True)
    assert "gmml" not in client.projects()


def test_a_misspelt_token_commit_or_requested_project_is_told_once(
    agent, measure, repo, monkeypatch
):
    measure(repo.shas[0], 1)
    unknown = agent("gate", "mian")
    assert (unknown.code, "this checkout has no commit 'mian'" in unknown.err) == (3, True)
    assert "warning" not in agent("gate", "main", "--request").err
    assert "Is --project right?" in agent("request", "HEAD", "--project", "krenels").err
    monkeypatch.setenv("OPWATCH_TOKEN", "opw_mistyped")
    refused = agent("gate", "--request")
    assert (refused.code, refused.err.count("unknown or revoked")) == (2, 1)


def test_a_read_token_can_compare_and_gate(agent, lab, monkeypatch, pull_request):
    agent("commits")
    monkeypatch.setenv("OPWATCH_TOKEN", lab.tokens["read"])
    compared = agent("compare", "HEAD~", "feature", "--format", "json")
    (row,) = json.loads(compared.out)["items"]
    assert (compared.code, row["verdict"]) == (0, "regression")
    assert agent("gate").code == 1


def test_a_bare_clones_graph_orders_the_points_in_any_size_of_request(
    agent, client, project, repo, measure, monkeypatch, tmp_path
):
    monkeypatch.setattr(api, "_COMMITS_PER_REQUEST", 2)
    monkeypatch.setattr(api, "_PAGE_SIZE", 2)
    for sha in [repo.commit() for _ in range(4)][::-1]:
        measure(sha, 1)
    repo.git("clone", "--bare", ".", bare := tmp_path / f"{project}.git")
    assert "5 commits and 1 branch head" in agent("commits", bare).err
    (series,) = client.series(project, name="add_bias")
    assert [point.commit for point in client.points(project, series)] == repo.shas[1:]


@pytest.mark.parametrize(
    "command",
    [
        ("upload", "out.csv"),
        pytest.param(("run", "dot4", "--quick", "--backend", "cpu"), marks=pytest.mark.slow),
    ],
)
def test_an_upload_of_a_branchs_tip_tells_its_base(agent, client, project, repo, measure, command):
    measure(fork := repo.commit(), 1)
    repo.git("branch", "feature")
    measure(head := repo.commit(), 1)
    repo.git("switch", "feature")
    tip = [repo.commit() for _ in range(3)][-1]
    (repo.folder / "out.csv").write_bytes(CSV)
    assert agent(*command).code == 0
    assert client.gate(project, tip).merge_base == fork
    assert client.gate(project, "main").head == head


def test_commits_sends_every_kind_of_tag_that_names_a_commit(agent, client, project, repo):
    repo.git("tag", "light")
    repo.commit()
    repo.git("tag", "-a", "v1.0", "-m", "Release")
    repo.git("tag", "-a", "nested", "-m", "A tag of a tag", "v1.0")
    repo.git("tag", "tree", "HEAD^{tree}")
    assert "2 commits, 1 branch head and 3 tags" in agent("commits").err
    heads = [client.gate(project, name).head for name in ("light", "v1.0", "nested")]
    assert heads == [repo.shas[0], repo.shas[1], repo.shas[1]]


def test_commits_goes_on_without_tags_where_the_server_is_too_old(agent, repo, stand_in):
    repo.git("tag", "v1.0")
    unknown = {"field": "tags", "message": "Extra inputs are not permitted"}
    stand_in.answers = [
        (200, {"commits": 1, "branches": 1}, {}),
        (422, {"title": "No", "status": 422, "detail": "No", "errors": [unknown]}, {}),
        (200, {"default_branch": "main"}, {}),
    ]
    done = agent("commits")
    assert (done.code, "too old" in done.err) == (0, True)
    assert b"tags" not in gzip.decompress(stand_in.heard[0].body)


def test_commits_says_how_to_name_a_default_branch_that_is_not_main(agent, repo, measure):
    measure(repo.shas[0], 1, branch=None)
    repo.git("branch", "--move", "develop")
    assert "default_branch=develop" in agent("commits").err


def test_a_file_gets_this_hosts_device_and_commit_and_is_stored_once(agent, client, project, repo):
    (repo.folder / "out.csv").write_bytes(CSV)
    assert [agent("upload", "out.csv").code for _ in range(2)] == [0, 0]
    (series,) = client.series(project)
    assert series.device == find_device().name
    points = client.points(project, series, "main")
    assert [(point.commit, point.value, point.runs) for point in points] == [
        (repo.shas[0], 5e-4, 1)
    ]


def test_folders_gzip_and_standard_input_are_uploaded(
    agent, client, project, tmp_path, monkeypatch
):
    (folder := tmp_path / "results/old").mkdir(parents=True)
    (folder / "a.csv.gz").write_bytes(gzip.compress(CSV))
    (folder / ".DS_Store").write_text("junk")
    (folder.parent / "notes.txt").write_text("Nothing to see")
    piped = io.TextIOWrapper(io.BytesIO(CSV.replace(b"gelu_erf", b"piped")))
    monkeypatch.setattr(sys, "stdin", piped)
    options = ["--project", project, "--commit=r98", "--device=far away", "--variant=clang"]
    ended = agent("upload", "results", "-", *options)
    assert (ended.code, ended.err.count("server refused")) == (2, 1)
    assert "notes.txt" in ended.err
    stored = {(listed.name, listed.device, listed.variant) for listed in client.series(project)}
    assert stored == {("gelu_erf", "far away", "clang"), ("piped", "far away", "clang")}


def test_options_say_how_a_file_is_read(agent, client, project, repo):
    (repo.folder / "out.csv").write_text("name,value,unit\ngemm/64,7,points\n")
    options = ["--suite=blas", "--better=higher", r"--name-pattern=(?P<name>\w+)/(?P<n>\d+)"]
    assert agent("upload", "out.csv", *options).code == 0
    (series,) = client.series(project)
    assert (series.title, series.better) == ("blas/gemm[n=64]", "higher")


def test_an_asv_folder_goes_whole(agent, client, project, tmp_path):
    machine = {"machine": "cheetah"}
    measured = {"result_columns": ["result"], "results": {"track_size": [[3]]}}
    for name, content in {
        "benchmarks.json": {"track_size": {"unit": "bytes"}, "version": 2},
        "cheetah/machine.json": machine,
        "cheetah/abc-env.json": {"commit_hash": "a" * 40, "params": machine, **measured},
    }.items():
        (tmp_path / "asv" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "asv" / name).write_text(json.dumps(content))
    ended = agent("upload", "asv", "--project", project)
    assert ended.code == 0, ended.err
    assert [(listed.device, listed.unit) for listed in client.series(project)] == [("cheetah", "B")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["out.csv"], "--project"),
        (["out.csv", "--project=p"], "--commit"),
        (["runs.jsonl", "--project=p"], "--commit"),
        (["absent.csv", "--project=p"], "cannot read absent.csv"),
        (["out.csv", "--project=p", "--device=CUDA19"], "no device 'CUDA19'"),
    ],
)
def test_an_upload_names_what_it_lacks(agent, client, tmp_path, arguments, cause):
    (tmp_path / "out.csv").write_bytes(CSV)
    (tmp_path / "runs.jsonl").write_text('{"commit":{"sha":"unknown"}}')
    ended = agent("upload", *arguments)
    assert (ended.code, cause in ended.err) == (2, True), ended.err


def test_a_file_waits_in_the_spool_for_a_good_token(agent, client, project, repo, monkeypatch):
    (repo.folder / "out.csv").write_bytes(CSV)
    with monkeypatch.context() as patch:
        patch.setenv("OPWATCH_TOKEN", "revoked")
        assert agent("upload", "out.csv").code == 2
    (repo.folder / "out.csv").unlink()
    assert agent("flush").code == 0
    assert [listed.name for listed in client.series(project)] == ["gelu_erf"]


def test_the_client_reads_runs_devices_and_incidents(lab, client, project, repo, measure):
    for number in range(16):
        receipt = measure(repo.commit(), (1 if number < 10 else 1.5) + 0.002 * (number % 3))
    measure(repo.shas[-1], 3, device="h100")
    client.post_commits(project, git.graph(repo.folder, "HEAD"), {"main": repo.shas[-1]})
    lab.wait_for_analysis()
    assert client.health().analysis_backlog == 0
    assert client.run(receipt.id).commit.sha == repo.shas[-1]
    assert client.compare_devices(project, "b200", "h100")[0].ratio == pytest.approx(2)
    (incident,) = client.incidents(project, kind="regression")
    assert incident.first_bad == repo.shas[11]
    client.triage(project, incident.id, state="expected", note="Meant")
    assert client.incident(project, incident.id).state == "expected"
    with pytest.raises(RefusedError, match="state"):
        client.triage(project, incident.id, state="gone")


def test_the_example_in_the_docs_runs(client, capsys):
    exec(re.search(r"```python\n(.*?)```", (DOCS / "reference/client.md").read_text(), re.S)[1])
    device, values = capsys.readouterr().out.split()
    assert (device, json.loads(values)) == ("lab3-b200-0", [pytest.approx(0.000411)])


def test_curl_alone_gives_the_same_exit_status(agent, project, pull_request):
    needs.program("curl", "apt-get install curl")
    needs.program("jq", "apt-get install jq")
    agent("commits")
    questions = [(project, pull_request, "b200"), (project, "f" * 40), ("gmml", pull_request)]
    statuses = [
        subprocess.call(["sh", DOCS / "examples/gate.sh", *question]) for question in questions
    ]
    assert statuses == [1, 3, 2]


def test_a_request_names_its_commit_branch_and_devices(agent, client, project, repo, measure):
    measure(repo.shas[0], 1)
    repo.git("switch", "-c", "feature")
    sha = repo.commit()
    ended = agent("request", "HEAD", "--device", "b200")
    status = client.request_status(project, int(ended.out))
    assert (status.commit, status.branch, status.devices) == (sha, "feature", ["b200"])
    measure(sha, 1, branch="feature")
    assert [agent("gate").code, agent("gate", "--request").code] == [0, 3]


@pytest.mark.slow
def test_the_workflow_gates_a_forks_commit_only_if_it_is_the_reviewed_one(
    client, project, repo, pull_request, tmp_path
):
    repo.git("update-ref", "refs/pull/7/head", pull_request)
    repo.git("switch", "main")
    repo.git("branch", "-D", "feature")
    repo.git("clone", repo.folder.as_uri(), runner := tmp_path / "runner" / project)
    workflow = (DOCS / "examples/github-gate.yml").read_text()
    steps = re.findall(r"run: \|\n((?: {10}.*\n)+)", workflow)
    summary = tmp_path / "summary.md"

    def run_job(sha):
        given = {"PULL": "7", "SHA": sha, "WAIT": "0", "GITHUB_STEP_SUMMARY": str(summary)}
        env = os.environ | given | {"PATH": f"{BIN}:{os.environ['PATH']}"}
        return subprocess.call(
            ["bash", "-ec", textwrap.dedent("".join(steps))], cwd=runner, env=env
        )

    assert (run_job(repo.shas[0]), summary.exists()) == (2, False)
    assert run_job(pull_request) == 1
    assert "| `add_bias` | `b200` | 1.00 ms | 1.30 ms | 1.297 | regression |" in summary.read_text()
