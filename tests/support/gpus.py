"""The `opencl` and `cuda` backends, opened in this process. Import the fixtures into a test."""

import functools

import pytest

from opwatch_agent.backends.cuda import CudaBackend
from opwatch_agent.backends.opencl import OpenclBackend
from opwatch_agent.errors import AgentError
from opwatch_agent.extras import install_command
from opwatch_agent.suites import Options
from support import needs

ONCE = Options(reps=1)


@pytest.fixture(scope="session")
def opencl_environment():
    needs.module("pyopencl", install_command("opencl"))


@pytest.fixture
def opencl(opencl_environment):
    try:
        return _opened(OpenclBackend)
    except AgentError:
        return needs.missing("an OpenCL driver", "apt install pocl-opencl-icd")


@pytest.fixture
def cuda():
    try:
        return _opened(CudaBackend)
    except AgentError as error:
        return pytest.skip(f"needs an NVIDIA GPU and the cuda extra: {error.message}")


@pytest.fixture(params=["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Each backend that runs the shared kernels."""
    return request.getfixturevalue(request.param)


@functools.cache
def _opened(backend):
    return backend(backend.slots()[0], ONCE)
