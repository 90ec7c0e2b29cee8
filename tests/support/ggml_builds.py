"""Real releases of ggml, by llama.cpp's build numbers."""

import shutil

from support import needs

ONE_MASK, OLD, NEW = 5649, 6191, 9222


def build(number):
    return needs.conda_tool(f"ggml-{number}", f"'llama.cpp={number}=cpu*'")


def copy_of(number, folder, without=()):
    """The build's own libraries in another folder, which borrows the rest."""
    folder.mkdir()
    for path in (build(number) / "lib").iterdir():
        if not path.name.startswith("libggml"):
            (folder / path.name).symlink_to(path)
        elif path.name not in without:
            shutil.copy(path, folder, follow_symlinks=False)
    return folder
