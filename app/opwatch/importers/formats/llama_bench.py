"""llama.cpp's llama-bench: Markdown, CSV, JSON, JSON Lines, SQL and a SQLite database."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict

from opwatch.importers import csvtext, ggml, sqltext, values
from opwatch.importers.formats import llama_markdown
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source, whole
from opwatch_agent.wire import Device, Scalar

_MARKS = ("build_commit", "avg_ts")
_TABLES = ("llama_bench", "test")
_COUNTS = ("n_prompt", "n_gen", "n_depth", "n_batch", "n_ubatch", "model_size", "fit_min_ctx")
_NUMBERS = (*_COUNTS, "avg_ts", "stddev_ts", "tensor_split", "defrag_thold")
# Before `backends` there was a flag for each.
_BACKEND_FLAGS = ("cuda", "vulkan", "kompute", "opencl", "metal", "sycl", "rpc", "gpu_blas", "blas")
_NOT_SETTINGS = (*_BACKEND_FLAGS, "model_n_params", "avg_ns", "stddev_ns", "samples_ns")


class _Test(BaseModel):
    """One row. The fields that are not named here are its settings."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    build_commit: str | None = None
    build_number: str | None = None
    cpu_info: str | None = None
    gpu_info: str | None = None
    backends: str | None = None
    model_filename: str = ""
    model_type: str
    model_size: str | None = None
    main_gpu: int = 0
    devices: str = "auto"
    n_prompt: int
    n_gen: int
    n_depth: int = 0
    test_time: str | None = None
    avg_ts: float
    stddev_ts: float | None = None
    samples_ts: list[float] | None = None


def _recognises(source: Source) -> bool:
    return (
        source.has_json(*_MARKS)
        or sqltext.holds(source, _TABLES, "avg_ts")
        or bool(csvtext.header(source, *_MARKS))
        or llama_markdown.has_table(source)
    )


def _records(source: Source, collector: Collector) -> Iterable[Record]:
    """With `-oe` a log has each test twice, so only its most exact form is read."""
    forms = {
        "JSON": source.has_json(*_MARKS) and whole(source.documents(collector, *_MARKS), collector),
        "SQL": sqltext.holds(source, _TABLES, "avg_ts")
        and sqltext.records(source, collector, _TABLES),
        "CSV": bool(csvtext.header(source, *_MARKS))
        and csvtext.records(source, collector, *_MARKS, numbers=_NUMBERS),
        "Markdown": llama_markdown.has_table(source) and llama_markdown.records(source, collector),
    }
    present: list[tuple[str, Iterator[Record]]] = [(k, rows) for k, rows in forms.items() if rows]
    (first, records), *others = present
    for form, _ in others:
        collector.warn(f"left out: the file's {form}, taken to repeat its {first}")
    return records


def _read(source: Source, collector: Collector) -> None:
    for record in _records(source, collector):
        with collector.at(record.line):
            test = _Test.model_validate({key: cell for key, cell in record.items() if cell != ""})
            _add(test, collector, has_cards=record.get("gpu_info") != "")


def _add(test: _Test, collector: Collector, *, has_cards: bool) -> None:
    settings = {key: _setting(cell) for key, cell in (test.model_extra or {}).items()}
    flags = [flag for flag in _BACKEND_FLAGS if settings.get(flag) == "1"]
    built_in = (test.backends or ",".join(flags) or "CPU").split(",")
    # `backends` lists what the build has, even if it found no card and the processor did the work.
    idle = [
        name for name in built_in if test.backends and not has_cards and ggml.needs_a_card(name)
    ]
    wants_no_card = settings.get("n_gpu_layers") == "0" or test.devices == "none"
    if not idle:
        _add_result(test, settings, built_in, collector)
        return
    if wants_no_card or collector.is_for_processor:
        _add_result(test, settings, [name for name in built_in if name not in idle], collector)
    else:
        fault = f"no GPU was found for {idle[0]}, so the processor ran {_label(test)}"
        collector.warn(f"{fault}: it counts as failed. If that was meant, pass --backend ggml-cpu.")
        _add_result(test, settings, built_in, collector, fault)
    with collector.formerly() as former:
        _add_result(test, settings, built_in, former)


def _add_result(
    test: _Test,
    settings: dict[str, str],
    backends: list[str],
    collector: Collector,
    fault: str = "",
) -> None:
    backend = ggml.backend(backends)
    device, slot = _device(test, backend, settings.get("split_mode"))
    params: dict[str, Scalar] = {"model": test.model_type, "size": _size(test.model_size)}
    for key, text in settings.items():
        if key not in _NOT_SETTINGS and not ggml.is_default(key, text):
            params[key] = values.scalar(text)
    # One repetition gives a deviation of 0, which says nothing about the noise.
    measured = {"value": test.avg_ts} | values.spread(test.samples_ts, test.stddev_ts or None, None)
    collector.add(
        Draft(
            commit=values.commit(test.build_commit),
            device=device,
            started_at=values.moment(test.test_time),
        ),
        slot,
        suite="llama-bench",
        name=_label(test),
        backend=backend,
        params={key: value for key, value in params.items() if value is not None},
        unit="t/s",
        details={"file": re.split(r"[/\\]", test.model_filename)[-1], "build": test.build_number},
        **({"status": "failed", "message": fault} if fault else measured),
    )


def _setting(cell: Any) -> str:
    """One spelling for what JSON, SQL and spreadsheets write as true, 1, 1.00 and TRUE."""
    text = str(cell).strip()
    return {"true": "1", "false": "0"}.get(text.lower()) or str(values.scalar(text))


def _label(test: _Test) -> str:
    parts = [
        f"{kind}{count}" for kind, count in (("pp", test.n_prompt), ("tg", test.n_gen)) if count
    ]
    return "+".join(parts) + (f" @ d{test.n_depth}" if test.n_depth else "")


def _size(stated: str | None) -> str | None:
    """As Markdown rounds it. Having no file name, that tells two models of one type apart."""
    if stated is None or stated.endswith("iB"):
        return stated
    size = values.number(stated, "model_size")
    return f"{size / 2**20:.2f} MiB" if size < 2**30 else f"{size / 2**30:.2f} GiB"


def _device(test: _Test, backend: str, split_mode: str | None) -> tuple[Device | None, str]:
    """The device that ran the test and its slot. `gpu_info` lists every card that was found."""
    if backend in ggml.CPU_BACKENDS or test.devices == "none":
        # A BLAS library is listed before the processor.
        return values.device((test.cpu_info or "").rpartition(", ")[2], kind="cpu"), "CPU"
    cards = test.gpu_info.split(", ") if test.gpu_info else []
    slots = [] if test.devices == "auto" else test.devices.split("/")
    chosen = [ggml.slot_index(slot) for slot in slots] or list(range(len(cards)))
    if split_mode == "none":
        chosen = chosen[test.main_gpu : test.main_gpu + 1] if chosen else [test.main_gpu]
    if cards and chosen and all(index < len(cards) for index in chosen):
        cards = [cards[index] for index in chosen]
    stated = slots or split_mode == "none" or cards
    slot = "GPU" + "+".join(map(str, chosen)) if stated else ""
    return values.device(", ".join(cards), kind="gpu"), slot


FORMAT = Format("llama-bench", _recognises, _read)
