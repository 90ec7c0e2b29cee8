"""Skipping a test whose tools are missing, with the command that installs them."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("OPWATCH_TEST_TOOLS", "/opt/opwatch-test"))


def missing(what, install):
    """Skip the test, or fail it where everything should have been installed."""
    reason = f"needs {what}: {install}"
    if os.environ.get("OPWATCH_TEST_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name, install):
    return shutil.which(name) or missing(name, install)


def module(name, install):
    if importlib.util.find_spec(name) is None:
        missing(name, install)
    return importlib.import_module(name)


def conda_tool(folder, *packages):
    prefix = TOOLS / folder
    if not prefix.is_dir():
        missing(folder, f"micromamba create -p {prefix} -c conda-forge {' '.join(packages)}")
    return prefix


def sample_data(*parts):
    """A path in the public sample files, which are not part of this repository."""
    folder = os.environ.get("OPWATCH_SAMPLE_DATA")
    if not folder:
        pytest.skip("needs the public sample files: set OPWATCH_SAMPLE_DATA to their folder")
    return Path(folder, *parts)
