import subprocess

import pytest

from support import needs


@pytest.fixture
def compile_c(tmp_path):
    """Compile source text to a file under `tmp_path`, by default as a shared library."""

    def compile_text(name, text, command="gcc -O2 -shared -fPIC", language="c"):
        compiler, *options = command.split()
        needs.program(compiler, f"apt install {compiler}")
        output = tmp_path / name
        output.parent.mkdir(parents=True, exist_ok=True)
        arguments = [compiler, "-x", language, "-", "-x", "none", *options, "-o", output]
        subprocess.run(arguments, input=text.encode(), check=True)
        return output

    return compile_text
