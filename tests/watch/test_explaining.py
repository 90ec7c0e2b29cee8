"""A watch explains a planted slowdown in a real C repository, with nobody's help."""

import random
import time

import pytest

from opwatch_agent.client import UnavailableError
from opwatch_agent.explain.changed_files import with_changed_files
from opwatch_agent.watch import job_plans
from opwatch_agent.watch.session import open_watch
from opwatch_agent.wire.explanation import ChangedFunction, Explanation
from opwatch_agent.wire.jobs import ExplanationTask, Offer
from support import needs, pages
from support.api import PROJECT, sha
from support.builds import need_perf
from support.histories import history, steps
from support.processes import wait_until

pytestmark = pytest.mark.only_on("sqlite")

MAIN = r"""#include <stdio.h>
#include <time.h>
unsigned spread(unsigned x, unsigned size);
int main(void) {
    clock_t start = clock();
    unsigned x = spread(7, 1024);
    printf("name,value,unit\nspread,%f,s\n", (double)(clock() - start) / CLOCKS_PER_SEC + !~x);
}
"""
SPREAD = """unsigned spread(unsigned x, unsigned size) {
    for (int i = 0; i < 8000000; i++) x = (x + i) & (size - 1);
    return x;
}
"""
BENCHES = """
[build]
command = "cc -O2 -o kernel main.c spread.c"
{artifacts}
[[bench]]
name = "kernel"
command = "./kernel"
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "artifacts"), [("show_source = true", 'artifacts = ["kernel"]'), ("", "")]
)
def test_the_incident_page_names_the_commit_the_function_and_the_change(lab, settings, artifacts):
    needs.program("cc", "apt install gcc")
    need_perf()
    for number in range(14):
        source = SPREAD.replace("& (size - 1)", "% size") if number >= 9 else SPREAD
        lab.repo.commit({"main.c": MAIN, "spread.c": source, "NEWS": f"Release {number}\n"})
    lab.configure(settings, BENCHES.replace("{artifacts}", artifacts))
    lab.api.push()
    # Other work on this machine really does move its clock speed.
    lab.api.configure(smallest_change=1.0)

    lab.watch()

    [incident] = lab.api.incidents(kind="regression")
    assert (incident["first_bad"], incident["commits"]) == (lab.repo.shas[9], 1)
    assert incident["clue"].startswith("spread has 1 division where it had none")
    explanation = lab.api.get(f"incidents/{incident['id']}/explanation")
    assert explanation["functions"][0]["added_share"] > 0.8
    assert [(file["path"], file["functions"]) for file in explanation["files"]] == [
        ("spread.c", ["spread"]),
        ("NEWS", []),
    ]
    page = pages.read(lab.api.http.get(f"/p/{PROJECT}/incidents/{incident['id']}")).text
    assert lab.repo.shas[9][:7] in page
    assert incident["clue"] in page
    assert "div esi" in page
    assert ("x = (x + i) % size;" in page) == bool(settings)


@pytest.mark.slow
def test_an_agent_that_is_killed_while_it_explains_loses_and_doubles_nothing(lab):
    needs.program("cc", "apt install gcc")
    need_perf()
    for source in (SPREAD, SPREAD.replace("& (size - 1)", "% size")):
        lab.repo.commit({"main.c": MAIN, "spread.c": source})
    lab.configure("", BENCHES.replace("{artifacts}", 'artifacts = ["kernel"]'))
    moments = random.Random(0)
    # The third attempt is the last.
    for attempt in (1, 2):
        agent = lab.start()
        wait_until(lambda n=attempt: lab.messages.read_text().count("Explaining") == n, "its start")
        runs = lab.runs()
        time.sleep(moments.uniform(0, 0.1))
        agent.kill()
        agent.wait()

    lab.watch()

    [incident] = lab.api.incidents(kind="regression")
    assert incident["clue"].startswith("spread has 1 division where it had none")
    assert lab.runs() == runs


def test_a_commit_off_the_branch_is_explained_only_where_it_could_be_measured(lab, monkeypatch):
    base = lab.commit()
    lab.repo.git("switch", "-c", "proposal")
    head = lab.commit(ms=2)
    lab.repo.git("switch", "main")
    for name, value in lab.env.items():
        monkeypatch.setenv(name, value)
    subject = {"id": 1, "device": "", "bench": "", "variant": "", "case_name": None, "slowdown": 2}
    task = ExplanationTask(**subject, base=base, head=head, approved=True)
    with open_watch(lab.file) as watcher:
        allowing = watcher.watch.model_copy(update={"pull_requests": "approved"})
        for refused, watch in [
            (task, watcher.watch),
            (task.model_copy(update={"approved": False}), allowing),
            (task.model_copy(update={"base": head}), allowing),
        ]:
            with pytest.raises(job_plans.RefusalError, match="is not on main"):
                job_plans.explained_commits(refused, watch, watcher.branch)
        assert job_plans.explained_commits(task, allowing, watcher.branch) == (base, head)


@pytest.mark.slow
def test_an_explanation_that_is_ready_while_the_server_is_away_is_not_made_again(lab, monkeypatch):
    for name, value in lab.env.items():
        monkeypatch.setenv(name, value)
    lab.commit()
    with open_watch(lab.file) as watcher:
        link = watcher.server
        link.offers = [Offer(device="h100", bench="ops")]
        runs = history({"add_bias": steps((1.0, 12), (2.0, 3))}, extra=lambda _: {"bench": "ops"})
        lab.api.upload(*runs)
        link.exchange([])
        lab.api.push(main=sha(14))
        lab.api.analyse()
        lab.api.send("POST", "incidents/1/explanation", None)
        task = link.exchange([]).explain

        lab.server.stop()
        monkeypatch.setattr(link._client, "patience", 0)
        link.report_explanation(task, Explanation(clues=[], functions=[], unchanged=7, warnings=[]))
        with pytest.raises(UnavailableError):
            link._send_explanation(*link._unsent_explanation)
        lab.server.start()
        assert wait_until(lambda: link.exchange([]), "a lease").explain is None
    lab.api.push(main=sha(14))
    lab.api.analyse()
    assert lab.api.get("incidents/1/explanation")["unchanged"] == 7


@pytest.mark.parametrize(
    ("line", "holds"),
    [
        ("static inline float *gemm(const float *a,", True),
        ("__global__ void __launch_bounds__(256) gemm(float *a) {", True),
        ("    void Tile<T>::gemm(int n) const", True),
        ("gemm(int n)", True),
        ("void gemm(int n) { n++; }", True),
        ("void gemm(int n);", False),
        ("    return gemm(a,", False),
        ("    x = gemm(a,", False),
        ("    gemm(a,", False),
        ("// calls gemm(a)", False),
    ],
)
def test_a_file_holds_a_function_if_it_defines_it(repo, line, holds):
    base, head = repo.commit(), repo.commit({"a.md": "gemm()", "odd [name].cu": f"{line}\n"})
    function = ChangedFunction(
        name="void ns::gemm<4>(float*)", file="", arch="", change="added", before=None, after={}
    )
    bare = Explanation(clues=[], functions=[function], unchanged=0, warnings=[])
    files = with_changed_files(bare, repo.folder, base, head, show_source=False).files
    assert (files[0].path, files[0].functions, files[0].patch) == (
        ("odd [name].cu", ["ns::gemm<4>"], None) if holds else ("a.md", [], None)
    )
