"""`opwatch-agent watch` against a real server, on commits whose results are scripted."""

import json
import signal
from datetime import timedelta
from itertools import groupby

import pytest

from opwatch.services import jobs
from opwatch.services.access import tokens
from opwatch.services.jobs import agents
from support.api import PROJECT
from support.lab import SCRIPTED, begun, has_ended, pause
from support.processes import run as run_program
from support.processes import wait_until

pytestmark = pytest.mark.only_on("sqlite")


def measured(lab):
    """By commit number, how many runs its point has."""
    return {lab.repo.shas.index(point["commit"]): point["runs"] for point in lab.api.points()}


def test_it_measures_the_head_and_then_history_and_nothing_twice(lab):
    for _ in range(12):
        lab.commit()
    lab.configure("history = 8\nevery = 5")
    lab.watch()
    assert lab.logged("run") == [11, 9, 4]

    for _ in range(15):
        lab.commit()
    lab.watch()
    assert lab.logged("run")[3:] == [26, 24, 19, 14]
    assert measured(lab) == dict.fromkeys([4, 9, 11, 14, 19, 24, 26], 1)

    run = lab.runs()[0]
    assert (run["bench"], run["branch"], run["commit"]["subject"]) == (
        "kernels",
        "main",
        "Change 11",
    )
    assert run["command"].endswith("cat out/result")
    assert len(run["build"]["hash"]) == 64
    assert run["build"]["command"].endswith("sh ./build && cp result out")
    assert run["conditions"]["disturbed"] is False


def test_each_bench_runs_with_each_of_its_variants_and_without_the_token(lab):
    printed = {"results": [{"name": "own", "value": 3, "unit": "ms"}]}
    lab.repo.commit({"run.json": json.dumps(printed, indent=2)})
    lab.configure(
        benches="""
        [build.gcc]
        command = "env >> {log}; echo 1 > ms"
        [build.clang]
        command = "echo $MS > ms"
        env = {MS = 2}
        [[bench]]
        name = "all"
        command = "env >> {log}; echo name,value,unit; echo add_bias,$(cat ms),ms"
        [[bench]]
        name = "one"
        build = "clang"
        devices = ["CPU"]
        command = "cat run.json"
        """
    )
    lab.watch()
    runs = [(run["bench"], run["results"][0]) for run in lab.runs()]
    assert [(bench, result["variant"], result["value"]) for bench, result in runs] == [
        ("all", "gcc", 0.001),
        ("all", "clang", 0.002),
        ("one", "clang", 0.003),
    ]
    seen = lab.log.read_text()
    assert f"OPWATCH_DEVICE={lab.runs()[0]['device']['name']}\n" in seen
    assert "CUDA_VISIBLE_DEVICES=\n" in seen
    assert lab.env["OPWATCH_TOKEN"] not in seen


@pytest.mark.slow
def test_a_suite_and_a_command_each_come_with_a_control(lab):
    lab.commit()
    suite = """
        [[bench]]
        name = "dot4"
        suite = "dot4"
        backend = "cpu"
        params = {quick = true, reps = 1}
    """
    lab.configure(benches=SCRIPTED + suite)
    lab.watch(whole=True)
    command, command_control, built_in = lab.runs()
    for run in (command_control, built_in):
        assert {result["name"] for result in run["results"] if result.get("control")} == {
            "copy",
            "fma",
        }
    assert command_control["environment"] == command["environment"]
    assert built_in["command"].endswith("--quick --reps 1")


@pytest.mark.slow
def test_whatever_breaks_is_a_failed_result_and_the_watch_goes_on(lab):
    lab.commit()
    lab.commit(bench="echo out of memory >&2; exit 3")
    lab.commit(result="nothing that imports")
    lab.commit()
    lab.watch()
    # No bench that should succeed runs under the short timeout.
    lab.commit(build="echo missing header >&2; exit 2")
    lab.commit(bench="echo stuck; sleep 600")
    lab.configure(benches=SCRIPTED + "timeout = 2")
    lab.watch()
    results = {run["commit"]["sha"]: run["results"][0] for run in lab.runs()}
    crash, babble, _, build, hang = (results[sha] for sha in lab.repo.shas[1:])
    assert [result["name"] for result in (build, crash, hang, babble)] == [
        "build",
        *3 * ["kernels"],
    ]
    assert {result["status"] for result in (build, crash, hang, babble)} == {"failed"}
    assert build["message"] == "the build exited with status 2\nmissing header"
    assert crash["message"] == "the bench exited with status 3\nout of memory"
    assert hang["message"] == "the bench was stopped after its timeout of 2 s\nstuck"
    assert "no format that opwatch reads" in babble["message"]
    assert babble["message"].endswith("nothing that imports")
    assert measured(lab).keys() == {0, 3}


@pytest.mark.parametrize(("stage", "stop"), [("build", signal.SIGKILL), ("bench", signal.SIGTERM)])
@pytest.mark.slow
def test_a_kill_loses_no_commit_and_repeats_none(lab, tmp_path, stage, stop):
    lab.commit(), lab.commit(**{stage: pause(tmp_path)}), lab.commit()
    agent = lab.start()
    script = begun(tmp_path)
    agent.send_signal(stop)
    agent.wait(60)
    wait_until(lambda: has_ended(script), "the script to end")
    (tmp_path / "go").touch()
    lab.watch()
    assert measured(lab) == {0: 1, 1: 1, 2: 1}
    assert len(lab.runs()) == 3


@pytest.mark.slow
def test_it_measures_while_the_server_is_away_and_follows_a_force_push(lab):
    for _ in range(3):
        lab.commit()
    lab.server.stop()
    agent = lab.start()
    wait_until(lambda: len(lab.logged("build")) == 3, "the builds")
    spool = lab.file.parent / "agent/spool/queue"
    wait_until(lambda: len(list(spool.glob("*.entry"))) == 3, "the runs to be spooled")
    agent.kill()
    agent.wait()

    lab.repo.git("reset", "--hard", lab.repo.shas[0])
    lab.commit()
    lab.server.start()
    lab.watch()
    assert lab.logged("run") == [2, 1, 0, 3]
    assert measured(lab) == {0: 1, 3: 1}
    assert len(lab.runs()) == 4


@pytest.mark.slow
def test_a_running_watch_picks_up_a_push_and_outlasts_its_repository(lab, tmp_path):
    lab.commit()
    lab.configure("poll = 0.1")
    agent = lab.start()
    wait_until(lambda: lab.logged("run") == [0], "the first commit")
    lab.repo.folder.rename(tmp_path / "away")
    wait_until(lambda: "cannot fetch" in lab.messages.read_text(), "the warning")
    (tmp_path / "away").rename(lab.repo.folder)
    lab.commit()
    wait_until(lambda: lab.logged("run") == [0, 1], "the new commit")
    assert agent.poll() is None
    assert "another agent is already watching" in lab.watch(status=2)


@pytest.mark.slow
def test_a_new_driver_is_first_measured_at_the_last_commit(lab):
    lab.commit(), lab.commit()
    lab.watch(env={"STAND_IN_DRIVER": "580"})
    lab.commit()
    lab.watch(env={"STAND_IN_DRIVER": "590"})
    assert lab.logged("run") == [1, 0, 1, 2]
    assert lab.logged("build") == [1, 0, 2]
    assert [run["environment"]["driver"] for run in lab.runs()] == ["580", "580", "590", "590"]


@pytest.mark.slow
def test_two_agents_on_a_host_never_work_at_once(lab, tmp_path):
    alone = f"mkdir {tmp_path}/busy && sleep 0.05 && rmdir {tmp_path}/busy"
    for _ in range(4):
        lab.commit(build=alone, bench=alone)
    homes = [{"OPWATCH_AGENT_HOME": str(tmp_path / name)} for name in "ab"]
    both = [lab.start("--until-idle", env=home) for home in homes]
    assert [agent.wait(300) for agent in both] == [0, 0]
    assert measured(lab) == dict.fromkeys(range(4), 2)
    assert len(lab.logged("build")) == 8


def test_a_wrong_token_is_told_before_anything_is_built(lab):
    lab.commit()
    assert "OPWATCH_TOKEN" in lab.watch(status=2, env={"OPWATCH_TOKEN": "opw_unknown"})
    assert lab.logged("build") == []


@pytest.mark.slow
def test_work_is_done_in_order_of_urgency_and_reruns_take_turns(lab):
    for number in range(40):
        lab.commit(ms=1 if number >= 34 else 2)
    lab.configure("history = 28\nevery = 4")
    lab.watch()
    [incident] = lab.api.incidents(kind="improvement")
    assert (incident["commits"], incident["confirmed"]) == (4, True)
    confirming = [run["commit"]["sha"] for run in lab.runs() if "job" in run]
    assert [lab.repo.shas.index(sha) for sha in confirming] == [31, 35, 35, 31, 31, 35]
    earlier = len(lab.runs())

    lab.api.send("POST", f"incidents/{incident['id']}/bisection", {})
    lab.api.send("POST", "requests", {"commit": lab.repo.shas[38]})
    head = lab.commit(ms=1)
    lab.configure("history = 33\nevery = 4")
    lab.watch()
    kinds = {job["id"]: job["kind"] for job in lab.api.items("jobs")}
    work = [
        kinds.get(run.get("job"), "head" if run["commit"]["sha"] == head else "history")
        for run in lab.runs()[earlier:]
    ]
    assert [kind for kind, _ in groupby(work)] == ["request", "head", "bisect", "history"]
    assert lab.api.get(f"incidents/{incident['id']}")["first_bad"] == lab.repo.shas[34]
    assert lab.logged("build") == list(dict.fromkeys(lab.logged("build")))


@pytest.mark.slow
def test_an_outlier_is_closed_as_noise(lab, tmp_path):
    for _ in range(12):
        lab.commit()
    once = "echo name,value,unit > out/result; echo add_bias,3,ms >> out/result"
    lab.commit(bench=f"! mkdir {tmp_path}/once || {{ {once}; }}")
    lab.watch()
    [incident] = lab.api.incidents()
    assert incident["state"] == "noise"
    assert [job["kind"] for job in lab.api.items("jobs")] == ["confirm"]


@pytest.mark.slow
def test_a_request_measures_a_pull_request_only_with_leave_from_both_sides(lab, database):
    lab.commit(), lab.commit()
    lab.repo.git("switch", "--detach", lab.repo.shas[0])
    proposed = lab.commit(ms=2)
    lab.repo.git("update-ref", "refs/pull/7/head", proposed)
    lab.repo.git("switch", "main")
    with database.write() as db:
        writer, ci = (tokens.create(db, role, role) for role in ("write", "ci"))

    def ask(token, sha):
        body = {"commit": sha, "branch": "pull/7"}
        headers = {"Authorization": f"Bearer {token}"}
        return lab.api.request("POST", "requests", json=body, headers=headers).json()["id"]

    def outcome(request):
        status = lab.api.get(f"requests/{request}")
        return f"{status['state']}: {status['message']}"

    lab.configure("history = 0")
    forbidden = ask(ci, proposed)
    lab.watch()
    assert outcome(forbidden).startswith("failed")
    assert 'pull_requests = "never"' in outcome(forbidden)

    lab.configure('history = 0\npull_requests = "approved"')
    unapproved, on_branch = ask(writer, proposed), ask(writer, lab.repo.shas[1][:10])
    lab.watch()
    assert "only a `ci` token" in outcome(unapproved)
    assert outcome(on_branch).startswith("done")
    assert 2 not in lab.logged("build")

    lab.log.unlink()
    lab.commit()
    approved = ask(ci, proposed)
    lab.watch()
    assert outcome(approved) == "done: It has been measured."
    assert lab.logged("run")[:6] == [0, 2, 2, 0, 0, 2]
    assert lab.logged("run")[-1] == 3
    gate = lab.api.get("gate", head=proposed)
    assert (gate["verdict"], gate["merge_base"]) == ("fail", lab.repo.shas[0])
    assert measured(lab).keys() == {0, 1, 3}


@pytest.mark.slow
def test_a_gate_that_requests_fails_a_slowdown_from_one_sample_a_run_and_no_history(lab):
    scatter = f"echo add_bias,$(($(cat us) + $(wc -l < {lab.log}) % 3 * 20)),us >> out/result"
    bench = f"echo name,value,unit > out/result; {scatter}"
    lab.commit(bench=bench, us="1000")
    lab.repo.git("switch", "--create", "slower")
    lab.commit(bench=bench, us="1400")
    lab.configure('poll = 0.2\nbranch = "main"\npull_requests = "approved"')
    lab.start()
    wait_until(lambda: lab.logged("run"), "the head to be measured")
    words = ["gate", "--project", PROJECT, "--request", "--wait", 280, "--format", "json"]
    gate = run_program("opwatch-agent", *words, env=lab.env, cwd=lab.repo.folder, check=False)
    assert gate.returncode == 1, gate.stderr
    assert [row["verdict"] for row in json.loads(gate.stdout)["rows"]] == ["regression"]
    assert lab.api.get("requests/1")["state"] == "done"


@pytest.mark.slow
def test_a_job_that_is_killed_goes_on_where_it_was(lab, tmp_path):
    third_run = f"test $(grep -c run- {lab.log}) != 3 || {{ {pause(tmp_path)}; }}"
    lab.commit(), lab.commit(bench=third_run)
    lab.api.send("POST", "requests", {"commit": lab.repo.shas[1]})
    agent = lab.start()
    begun(tmp_path)
    agent.kill()
    agent.wait()
    lab.watch()
    assert lab.logged("run")[:7] == [0, 1, 1, 1, 0, 0, 1]
    [job] = lab.api.items("jobs")
    assert measured(lab) == dict.fromkeys([0, 1], 3 * job["step"])


@pytest.mark.slow
def test_heartbeats_keep_a_long_job_and_tell_the_agent_that_it_is_cancelled(
    lab, tmp_path, monkeypatch
):
    monkeypatch.setattr(agents, "LEASE", timedelta(seconds=0.6))
    beats = []
    monkeypatch.setattr(jobs, "heartbeat", counting(jobs.heartbeat, beats))
    lab.commit(bench=pause(tmp_path)), lab.commit()
    lab.configure("history = 0")
    lab.api.send("POST", "requests", {"commit": lab.repo.shas[1]})
    agent = lab.start("--until-idle")
    begun(tmp_path)
    wait_until(lambda: beats, "a heartbeat")
    assert lab.api.items("agents")[0]["activity"].startswith("Job 1, request")
    lab.api.send("POST", "jobs/1/cancel", {})
    before = len(beats)
    wait_until(lambda: len(beats) > before + 1, "the answer to a heartbeat")
    (tmp_path / "go").touch()
    assert agent.wait(300) == 0
    assert lab.logged("run") == [0, 1]


def counting(function, calls):
    return lambda *arguments: calls.append(arguments) or function(*arguments)
