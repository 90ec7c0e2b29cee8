from contextlib import closing
from pathlib import Path

import pytest

from support import needs
from support.lab import Lab
from support.processes import wait_until
from support.receivers import Receiver

# Of the commits that do not build, one is picked and one is the first that the bisection tries.
SLOWER, BROKEN = 58, (29, 56)
BENCHES = """
[build]
command = "echo build-$(git rev-parse HEAD) >> {log}; cc -O2 -o kernel kernel.c"
artifacts = ["kernel"]

[[bench]]
name = "kernel"
command = "./kernel"
"""


@pytest.fixture
def lab(tmp_path, repo, server):
    """With `opwatch serve` as a process of its own."""
    with closing(Lab(tmp_path, repo, server)) as made:
        yield made


@pytest.fixture
def hook():
    with Receiver() as receiver:
        yield receiver


@pytest.mark.only_on("sqlite")
def test_the_lab_finds_the_one_slower_commit_among_a_hundred(lab, hook):
    needs.program("cc", "apt-get install gcc")
    source = Path(__file__).with_name("kernel.c").read_text()
    for number in range(100):
        passes = "oops" if number in BROKEN else 4 if number >= SLOWER else 1
        tuning = f"#define PASSES {passes}\n#define REVISION {number}\n"
        lab.repo.commit({"kernel.c": source, "tuning.h": tuning})
    lab.configure("history = 100\nevery = 6", BENCHES)
    # Other work on this machine really does move its clock speed.
    lab.api.push()
    lab.api.configure(smallest_change=0.6)
    lab.api.send("POST", "notifications", {"kind": "webhook", "url": hook.url})

    lab.watch()

    [incident] = lab.api.incidents(kind="regression")
    shas = lab.repo.shas
    assert (incident["last_good"], incident["first_bad"]) == (shas[SLOWER - 1], shas[SLOWER])
    assert (incident["confirmed"], incident["state"]) == (True, "open")
    bisection = lab.api.get(f"incidents/{incident['id']}/bisection")
    assert bisection["summary"] == f"The culprit is {shas[SLOWER][:7]}."
    assert set(BROKEN) <= set(lab.logged("build"))
    assert len(set(lab.logged("build"))) <= 17 + 5
    assert lab.api.items("queue") == []

    wait_until(lambda: "incident.bisected" in hook.types, "the webhook")
    sent = [message for message in hook.messages if message["incident"]["kind"] == "regression"]
    assert [message["type"] for message in sent] == ["incident.confirmed", "incident.bisected"]
    assert sent[-1]["incident"]["first_bad"] == shas[SLOWER]
