import json
import shutil
import subprocess
import sys

import pytest

from support import needs
from support.processes import run

EXAMPLE = needs.ROOT / "docs/examples/plugin"
COMMAND = "run rowsum --backend numpy --quick"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--no-cache-dir", "--quiet", "--target", site, EXAMPLE], check=True)
    return site


def measured(site):
    arguments = *COMMAND.split(), "--output", "-"
    done = run("opwatch-agent", *arguments, env={"PYTHONPATH": str(site)}, check=False)
    (result,) = json.loads(done.stdout)["results"]
    return done.returncode, result


@pytest.mark.slow
def test_the_installed_example_adds_a_suite_and_a_backend(installed):
    status, result = measured(installed)
    assert (status, result["suite"], result["backend"]) == (0, "rowsum", "numpy")
    assert (result["verified"], len(result["samples"])) == (True, 20)


@pytest.mark.slow
def test_the_example_takes_the_option_that_it_declares_and_no_other(installed):
    def listed(option):
        words = "run", "rowsum", "--backend", "numpy", "--list", "--option", option
        done = run("opwatch-agent", *words, env={"PYTHONPATH": str(installed)}, check=False)
        return done.stdout + done.stderr

    assert listed("rows=512") == "rowsum/sum rows=512\n"
    assert "rows: Input should be greater than 0" in listed("rows=0")
    assert "row: no such option\n  Choose from: rows, quick" in listed("row=1")


@pytest.mark.slow
def test_the_examples_check_catches_a_wrong_kernel(installed, tmp_path):
    module = shutil.copytree(installed, tmp_path / "site") / "opwatch_rowsum.py"
    module.write_text(module.read_text().replace("matrix.sum(", "matrix[:, 1:].sum("))
    status, result = measured(module.parent)
    assert (status, result["status"]) == (1, "wrong")


def test_the_manual_shows_the_example_as_it_is():
    page = (needs.ROOT / "docs/guides/plugins.md").read_text()
    assert f"opwatch-agent {COMMAND}" in page
    for name in ("opwatch_rowsum.py", "pyproject.toml"):
        assert (EXAMPLE / name).read_text() in page
