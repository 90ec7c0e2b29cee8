"""Comparing commits and devices, and the gate that CI asks."""

import io
from collections.abc import Iterable
from typing import Annotated, Literal, cast

from fastapi import APIRouter, Query, Response
from pydantic import TypeAdapter

from opwatch.api.bodies import Body, parse, takes
from opwatch.api.csv_format import ALSO_CSV, Format, in_format
from opwatch.api.dependencies import ProjectName, ReadableProject, Snapshot, Store, Writer
from opwatch.api.paging import LARGEST_PAGE, Cursor, Limit, page_of
from opwatch.services.compare import comparisons, gate
from opwatch.services.compare.gate import Acceptance
from opwatch.services.history import devices
from opwatch.services.history.devices import DevicePairPage
from opwatch_agent.wire.answers import DevicePair, Difference, DifferencePage, Gate

router = APIRouter(prefix="/projects/{project}", tags=["comparisons"])

_ROWS = TypeAdapter(list[Difference])

Head = Annotated[str, Query(min_length=1, description="A commit, or a branch's name")]
Base = Annotated[str | None, Query(description="By default, the merge base of the head")]
Rows = Annotated[
    Literal["all", "notable"],
    Query(description="`notable` gives the worst 200 that fail, are doubtful or lost, or improved"),
]


@router.get("/compare", responses=ALSO_CSV)
def compare_commits(
    project: ReadableProject,
    db: Snapshot,
    head: Head,
    base: Base = None,
    limit: Limit = LARGEST_PAGE,
    cursor: Cursor = None,
    format: Format = "json",
) -> DifferencePage:
    """Compare every series measured at either commit, the most urgent first."""
    compared = comparisons.between(db, project, base, head)
    start, stop = cursor or 0, (cursor or 0) + limit
    following = str(stop) if stop < len(compared.rows) else None
    items = compared.rows.part(db, start, stop)
    reason = comparisons.marked_if_simulated(project, compared.summary.reason)
    page = compared.summary.model_copy(update={"items": items, "next": following, "reason": reason})
    return cast(DifferencePage, in_format(page, Difference, format))


@router.get("/compare-devices", responses=ALSO_CSV)
def compare_devices(
    project: ReadableProject,
    db: Snapshot,
    a: str,
    b: str,
    commit: str | None = None,
    limit: Limit = LARGEST_PAGE,
    cursor: Cursor = None,
    format: Format = "json",
) -> DevicePairPage:
    """The cases that two devices share: at one commit, or else each at its newest."""
    pairs, faults = devices.side_by_side(db, project, a, b, commit)
    page = DevicePairPage(**dict(page_of(pairs, limit, cursor)), faults=faults)
    return cast(DevicePairPage, in_format(page, DevicePair, format))


@router.get("/gate")
def ask_gate(
    project: ReadableProject,
    db: Snapshot,
    head: Head,
    require: Annotated[list[str], Query(default_factory=list, max_length=200)],
    base: Base = None,
    rows: Rows = "all",
) -> Gate:
    """May this commit merge? `require` names a device that must have reported, and may repeat."""
    decided = gate.decide(db, project, head, base, require)
    if rows == "notable":
        return decided.gate
    return cast(Gate, _with_rows(decided.gate, decided.rows.parts(db)))


def _with_rows(decided: Gate, parts: Iterable[list[Difference]]) -> Response:
    """Rows take several times less memory as JSON, so they are written out as they are made."""
    body = io.BytesIO()
    body.write(decided.model_dump_json(exclude={"rows"}).encode()[:-1] + b',"rows":[')
    for index, part in enumerate(parts):
        body.write(b"," * bool(index) + _ROWS.dump_json(part)[1:-1])
    body.write(b"]}")
    return Response(body.getvalue(), media_type="application/json")


@router.post("/acceptances", status_code=201, openapi_extra=takes(Acceptance))
def accept_slowdown(project: ProjectName, actor: Writer, body: Body, database: Store) -> Acceptance:
    """Let an intended slowdown through the gate, for one commit."""
    acceptance = parse(Acceptance, body)
    with database.write() as db:
        gate.accept(db, project, acceptance, actor.name)
    return acceptance
