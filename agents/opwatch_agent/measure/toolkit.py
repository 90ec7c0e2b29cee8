"""The `toolkit` of a repository's benchmarks, which makes a library's upgrade start an epoch.

It names what the interpreter has installed, and not what the benchmarks import. Otherwise a commit
that imported one more library would start an epoch, and would have nothing to be compared with.
"""

import contextlib
import functools
import json
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from opwatch_agent.host.shell import WITHHELD

# The libraries that compile or run kernels: each package, and the distributions that provide it.
_LIBRARIES = {
    "cupy": r"cupy(_cuda\w+|_rocm\w+)?",
    "flash_attn": "flash_attn",
    "flashinfer": "flashinfer(_python)?",
    "jax": "jax|jaxlib",
    "mlx": "mlx",
    "numba": "numba",
    "numpy": "numpy",
    "onnxruntime": "onnxruntime(_gpu)?",
    "scipy": "scipy",
    "tensorflow": "tensorflow(_cpu)?",
    "torch": "torch",
    "triton": "(pytorch_)?triton(_rocm|_xpu)?",
    "xformers": "xformers",
}
_INSTALLED = re.compile(r"(\w+)-([^-]+).*\.(?:dist|egg)-info")
_QUESTION = "import json, sys; print(); print(json.dumps([sys.version_info[:2], sys.path]))"
_ANSWER_SECONDS = 60


def describe(python: str, checkout: Path, env: Mapping[str, str]) -> str | None:
    """Such as "Python 3.12, numpy 2.1.0, torch 2.5.1". None if the interpreter does not start.

    A library whose source is in the checkout is the code under test, and is left out.
    """
    try:
        version, folders = _ask(python, Path(python).stat().st_mtime, tuple(env.items()))
    except (OSError, IndexError, ValueError, subprocess.SubprocessError):
        return None
    installed = _installed(folders)
    libraries = [
        f"{name} {installed[name]}"
        for package, pattern in _LIBRARIES.items()
        for name in sorted(installed)
        if re.fullmatch(pattern, name) and not _holds_package(checkout, package)
    ]
    return ", ".join([f"Python {version}", *libraries])


@functools.cache
def _ask(python: str, modified: float, env: tuple[tuple[str, str], ...]) -> tuple[str, list[str]]:
    """The interpreter's minor version and its `sys.path`. It is asked again once it is replaced."""
    inherited = {name: value for name, value in os.environ.items() if name not in WITHHELD}
    answer = subprocess.run(
        [python, "-c", _QUESTION],
        cwd="/",
        env=inherited | dict(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_ANSWER_SECONDS,
        check=True,
    )
    (major, minor), folders = json.loads(answer.stdout.splitlines()[-1])
    return f"{major}.{minor}", folders


def _installed(folders: list[str]) -> dict[str, str]:
    """Each distribution's version, from the name of its metadata in the first folder to have it."""
    versions: dict[str, str] = {}
    for folder in filter(None, folders):
        with contextlib.suppress(OSError):
            for entry in sorted(Path(folder).iterdir()):
                if match := _INSTALLED.fullmatch(entry.name):
                    versions.setdefault(match[1].lower(), match[2])
    return versions


def _holds_package(checkout: Path, package: str) -> bool:
    """Whether the package is at the root, or in a folder such as src that is not one itself."""
    nested = checkout.glob(f"*/{package}/__init__.py")
    return (checkout / package / "__init__.py").exists() or any(
        not (marker.parent.parent / "__init__.py").exists() for marker in nested
    )
