"""`opwatch ab --explain` on a real C program."""

import json

import pytest

from support import needs
from support.builds import need_perf
from support.commands import opwatch
from support.lab import Repo

# The result is given, so that the verdict does not depend on the machine. The samples are real.
SOURCE = r"""#include <stdio.h>
__attribute__((noipa)) unsigned spread(unsigned x, unsigned size) {
    for (int i = 0; i < 20000000; i++) x = (x + i) & (size - 1);
    return x;
}
int main(void) { return !printf("name,value,unit\nspread,1,ms\n") + !~spread(7, 1024); }
"""


@pytest.mark.slow
def test_it_names_the_function_that_the_edits_slowed(tmp_path, monkeypatch):
    needs.program("cc", "apt install gcc")
    need_perf()
    monkeypatch.setenv("OPWATCH_AGENT_HOME", str(tmp_path / "agent"))
    monkeypatch.setenv("OPWATCH_HOST_LOCK", str(tmp_path / "lock"))
    repo = Repo(tmp_path / "kernels")
    repo.commit({"k.c": SOURCE})
    (repo.folder / "k.c").write_text(SOURCE.replace("& (size - 1)", "% size").replace(",1,", ",5,"))
    monkeypatch.chdir(repo.folder)

    def ab(*options):
        arguments = ["ab", "--explain", "--build", "cc -O2 k.c -o k", *options, "--", "./k"]
        ended = opwatch("", *arguments, check=False)
        assert ended.status == 1, ended.stderr
        return ended.stdout

    explanation = json.loads(ab("--format", "json"))["explanation"]
    assert explanation["clues"][0]["text"].startswith("spread has 1 division where it had none")
    assert explanation["functions"][0]["added_share"] > 0.8
    assert "\n+  div esi\n" in ab("--format", "markdown")
