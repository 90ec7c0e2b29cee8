"""The script that the user's interpreter runs. It is written so that any Python can parse it.

It loads this one package by its path. Putting the package's parent on `sys.path` would bring along
the agent's own NumPy and the rest, in place of the user's.
"""

import sys

if __name__ in ("__main__", "__mp_main__"):
    if sys.version_info[:2] < (3, 9):  # noqa: UP036
        sys.exit("Benchmarks need Python 3.9 or later, and this is " + sys.version.split()[0])

    import importlib.util
    from pathlib import Path

    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    spec = importlib.util.spec_from_file_location("opwatch_agent", folder.parent / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["opwatch_agent"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["opwatch_agent"])

# A worker that `multiprocessing` spawns runs this file too, and needs only the package.
if __name__ == "__main__":
    from opwatch_agent.bench.child import main

    main()
