"""The lines of the programs that the suites ops, dot4 and gdn come from, as those suites' cases."""

import re

from pydantic import BaseModel

from opwatch.importers import values
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source, whole
from opwatch_agent.wire import Scalar

_OPS_KEYS = ("op", "median_ms")
_DOT4 = "RESULT DOT4 "
_PAIR = re.compile(r'(?<!\S)(\w++)=(?:"([^"]*+)"|(\S*+))')
_DOT4_ROW = re.compile(
    r"\|\s*+(alu|dot4i|dot4e)\s*+\|\s*+(\d++)\s*+\|\s*+(\d++)\s*+\|([^|]*+)(?:\|[^|]*+){2}"
    r"\|\s*+(yes|no)\s*+\|",
    re.IGNORECASE,
)
# The original's line does not state it, because it has no other.
_OPS_BATCH = 200


class _Op(BaseModel):
    op: str
    median_ms: float
    min_ms: float | None = None
    reps: int | None = None


class _Dot4(BaseModel):
    vendor: str | None = None
    device: str | None = None
    kernel: str
    lanes: int
    steps: int
    best_ms: float
    ok: bool


class _Gdn(BaseModel):
    tokens: int
    heads: int
    workers: int
    mean_ms: float
    min_ms: float
    max_ms: float
    repeat_cosine: float | None = None


def _is_gdn(line: str) -> bool:
    return "tokens=" in line and "heads=" in line and "workers=" in line


def _recognises(source: Source) -> bool:
    may_have_lines = source.mentions("dot4") or source.mentions("workers=")
    return source.has_json(*_OPS_KEYS) or (
        may_have_lines
        and any(_DOT4 in s or _is_gdn(s) or _DOT4_ROW.match(s) for _, s in source.lines())
    )


def _read(source: Source, collector: Collector) -> None:
    for record in whole(source.documents(collector, *_OPS_KEYS), collector):
        with collector.at(record.line):
            _add_op(_Op.model_validate(record), collector)
    # dot4 prints each kernel twice. Its table counts only where someone pasted that alone.
    has_lines = _DOT4 in source.text
    for number, line in source.lines():
        with collector.at(number):
            if _DOT4 in line:
                _add_dot4(_Dot4.model_validate(_pairs(line)), collector)
            elif _is_gdn(line):
                _add_gdn(_Gdn.model_validate(_pairs(line)), collector)
            elif not has_lines and (row := _DOT4_ROW.match(line)):
                cells = zip(
                    ("kernel", "lanes", "steps", "best_ms", "ok"), row.groups(), strict=True
                )
                _add_dot4(_Dot4.model_validate(dict(cells)), collector)


def _pairs(line: str) -> dict[str, str]:
    return {key: quoted or bare for key, quoted, bare in _PAIR.findall(line)}


def _add_op(line: _Op, collector: Collector) -> None:
    params: dict[str, Scalar] = {"batch": _OPS_BATCH}
    if line.op == "flash_attn":
        params["precision"] = _attention_precision(collector.backend)
    collector.add(
        Draft(),
        suite="ops",
        name=line.op,
        params=params,
        unit="ms",
        value=line.median_ms,
        details={"min_ms": line.min_ms, "reps": line.reps},
    )


def _attention_precision(backend: str | None) -> str:
    """The original runs ggml on a GPU, whose kernels convert keys and values to f16."""
    ggml_on_gpu = not backend or (backend.startswith("ggml-") and backend != "ggml-cpu")
    return "f16" if ggml_on_gpu else "f32"


def _add_dot4(line: _Dot4, collector: Collector) -> None:
    collector.add(
        Draft(device=values.device(line.device, vendor=line.vendor)),
        suite="dot4",
        name=line.kernel,
        params={"lanes": line.lanes, "steps": line.steps},
        unit="ms",
        value=line.best_ms,
        verified=line.ok,
        status="ok" if line.ok else "wrong",
        message=None if line.ok else "the output did not match the reference",
    )


def _add_gdn(line: _Gdn, collector: Collector) -> None:
    collector.add(
        Draft(),
        suite="gdn",
        name="gdn",
        params={"tokens": line.tokens, "heads": line.heads, "workers": line.workers},
        unit="ms",
        value=line.mean_ms,
        details=line.model_dump(include={"min_ms", "max_ms", "repeat_cosine"}),
    )


FORMAT = Format("classic", _recognises, _read)
