"""Which upgrades of the user's libraries start an epoch."""

import sys

import pytest

from opwatch_agent.measure import toolkit


@pytest.fixture
def describe(tmp_path, repo):
    """The toolkit of an interpreter that has these distributions before its own."""

    def describe(*distributions):
        folder = tmp_path / "-".join(distributions)
        for distribution in distributions:
            (folder / f"{distribution}.dist-info").mkdir(parents=True)
        return toolkit.describe(sys.executable, repo, {"PYTHONPATH": str(folder)}).split(", ")

    return describe


def test_kernel_libraries_are_named_and_other_packages_are_not(describe):
    named = describe("torch-9.1.0+cu130", "cupy_cuda13x-14.0", "torchvision-1.0", "pytest-99")
    assert named[0] == "Python {}.{}".format(*sys.version_info)
    assert {"torch 9.1.0+cu130", "cupy_cuda13x 14.0"} <= set(named)
    assert not any(name.startswith(("torchvision", "pytest")) for name in named)


@pytest.mark.parametrize(
    ("packages", "is_under_test"),
    [(["triton"], True), (["python/triton"], True), (["mine", "mine/triton"], False)],
)
def test_a_library_in_the_checkout_is_left_out(describe, repo, packages, is_under_test):
    for package in packages:
        (repo / package).mkdir(parents=True)
        (repo / package / "__init__.py").touch()
    assert ("triton 3.0+git1" not in describe("triton-3.0+git1")) == is_under_test


def test_an_interpreter_that_does_not_start_has_none(repo):
    assert toolkit.describe("/bin/false", repo, {}) is None
