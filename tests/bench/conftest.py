import os
import subprocess
import textwrap
from pathlib import Path

import pytest

from opwatch_agent.host.devices import find_device
from opwatch_agent.measure.benchmark_files import find_files, find_python
from opwatch_agent.measure.benchmarks import Benchmarks, measure_benchmarks
from opwatch_agent.measure.messages import Selection
from opwatch_agent.measure.supervisor import Supervision
from opwatch_agent.suites import Options
from support import needs
from support.homes import move_home

IMPORTS = "from opwatch_agent.bench import Skip, Work, benchmark\n"


@pytest.fixture(autouse=True)
def repo(tmp_path, monkeypatch):
    """The current folder, with a new home for the agent beside it."""
    move_home(monkeypatch, tmp_path / "home")
    monkeypatch.setenv("OPWATCH_HOST_LOCK", str(tmp_path / "host.lock"))
    (tmp_path / "repo/benchmarks").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "repo")
    return tmp_path / "repo"


@pytest.fixture
def write(repo):
    """Writes a file of benchmarks, whose first line imports the three names."""

    def write(text, name="bench_mine.py"):
        file = repo / "benchmarks" / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(IMPORTS + textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return file

    return write


@pytest.fixture
def measure(repo):
    """Measures the folder of benchmarks in real child processes."""

    def measure(*, python=None, device=None, timeout=120, original=None, reps=5, env=(), **chosen):
        files = dict.fromkeys(find_files(Path("benchmarks")), repo)
        return measure_benchmarks(
            Benchmarks(files, find_python(python, repo), original),
            device or find_device(),
            Options(reps=reps),
            Supervision(timeout, env=dict(env)),
            Selection(**chosen),
        )

    return measure


@pytest.fixture(scope="session")
def simulated_driver(tmp_path_factory):
    """The variables under which a process finds simulated_driver.c as CUDA's driver and as NVML."""
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("simulated_driver.c")
    compiler = needs.program("cc", "apt install gcc")
    subprocess.run(
        [compiler, "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True
    )
    (folder / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    if os.uname().sysname != "Linux":
        pytest.skip("CUDA's driver is for Linux")
    return {"LD_LIBRARY_PATH": str(folder)}
