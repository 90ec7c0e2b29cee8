"""Style sheets and scripts, among them plotly.js from the installed `plotly` package."""

import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from opwatch.errors import NotFound
from opwatch.resources import STATIC

router = APIRouter()


@cache
def _files() -> dict[str, Path]:
    plotly = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
    return {path.name: path for path in (*STATIC.iterdir(), plotly)}


@cache
def version(name: str) -> str:
    """Part of a file's address, so that browsers may keep the file for good."""
    return hashlib.sha256(_files()[name].read_bytes()).hexdigest()[:10]


# A route, because a mounted folder is not found when a proxy strips the path prefix.
@router.get("/static/{name}")
def static_file(name: str, v: str = "") -> FileResponse:
    if name not in _files():
        raise NotFound(f"there is no file {name!r}")
    keeping = "public, max-age=31536000, immutable" if v == version(name) else "no-cache"
    return FileResponse(_files()[name], headers={"Cache-Control": keeping})
