"""What a real watch tells the lab page, and how soon it obeys a cancel."""

import signal

import pytest

from support.lab import begun, pause
from support.pages import HOME, data

pytestmark = [pytest.mark.only_on("sqlite"), pytest.mark.slow]


def watch_of(lab):
    [watch] = data(lab.api.http, f"{HOME}/lab")["watches"]
    return watch


def test_the_lab_page_follows_a_backlog_and_knows_when_the_agent_has_exited(lab, tmp_path):
    shas = [lab.commit(), lab.commit(), lab.commit(bench=pause(tmp_path))]
    shas += [lab.commit(build="exit 1"), lab.commit()]
    agent = lab.start("--until-idle")
    begun(tmp_path)

    watch = watch_of(lab)
    assert watch["running"] == f"Measuring {shas[2][:7]}"
    assert watch["agent"]["backlog"]["begun"] == shas[2]
    assert watch["agent"]["backlog"]["upcoming"] == [shas[1], shas[0]]
    assert (watch["agent"]["backlog"]["waiting"], watch["done"], watch["failed"]) == (2, 1, 1)
    assert watch["failures"][0]["commit"] == shas[3]

    (tmp_path / "go").touch()
    assert agent.wait(300) == 0
    watch = watch_of(lab)
    assert (watch["agent"]["present"], watch["agent"]["stopped"]) == (False, True)
    assert (watch["running"], watch["agent"]["backlog"]["waiting"], watch["done"]) == (None, 0, 4)


def test_an_agent_that_is_told_to_stop_gives_its_job_back(lab, tmp_path):
    lab.commit(bench=pause(tmp_path))
    lab.api.send("POST", "requests", {"commit": lab.commit()})
    agent = lab.start()
    begun(tmp_path)
    agent.send_signal(signal.SIGTERM)
    agent.wait(60)
    assert [(job["state"], job["attempts"]) for job in lab.api.items("jobs")] == [("queued", 0)]
    assert not watch_of(lab)["agent"]["present"]


@pytest.mark.parametrize(("stage", "job_runs"), [("bench", [0]), ("build", [])])
def test_a_cancelled_job_starts_no_further_run(lab, tmp_path, stage, job_runs):
    lab.commit(**{stage: pause(tmp_path)})
    lab.configure("history = 0")
    lab.api.send("POST", "requests", {"commit": lab.commit()})
    agent = lab.start("--until-idle")
    begun(tmp_path)
    lab.api.send("POST", "jobs/1/cancel", {})
    (tmp_path / "go").touch()
    assert agent.wait(300) == 0
    # The last run is the watch's own, of the head.
    assert lab.logged("run") == [*job_runs, 1]
