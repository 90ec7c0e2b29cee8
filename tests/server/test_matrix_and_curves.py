"""The matrix, curves, and rates against the peak."""

import csv

import pytest

from support.api import make_run, result, sha
from support.surfaces import store

sqlite_only = pytest.mark.only_on("sqlite")
PEAKS = [
    result("copy", 1000, suite="peak", unit="GB/s", control=True),
    result("fma", 10, suite="peak", unit="TFLOP/s", control=True),
]


def fault(name, status, **fields):
    return {"suite": "ops", "name": name, "status": status} | fields


def by(cells, field, *keys):
    return {"/".join(str(cell["series"][key]) for key in keys): cell[field] for cell in cells}


def test_each_state_is_told_apart_and_only_a_good_result_has_a_value(api):
    names = ("ok", "wrong", "failed", "skipped", "stale")
    store(api, make_run(0, *(result(name) for name in names)))
    later = [result("ok", 2), result("wrong", status="wrong"), *(fault(n, n) for n in names[2:4])]
    store(api, *(make_run(number, *later) for number in range(1, 5)))
    cells = api.items("matrix", limit=2)
    assert list(by(cells, "status", "name").items()) == [(name, name) for name in sorted(names)]
    assert [cell["value"] for cell in cells] == [None, 0.002, None, 0.001, None]
    assert by(cells, "commit", "name")["stale"] == sha(0)
    assert {cell["status"] for cell in api.items("matrix", commit=sha(0))} == {"ok"}


@sqlite_only
def test_a_device_that_measures_every_fifth_commit_is_stale_only_once_it_stops(api):
    store(api, *map(make_run, range(26)), *(make_run(n, device="board") for n in (0, 5, 10)))
    statuses = [api.items("matrix", commit=sha(n), device="board")[0]["status"] for n in (14, 25)]
    assert statuses == ["ok", "stale"]


def test_speed_ups_over_a_backend_a_variant_and_a_device(api):
    def run(device, scale):
        return make_run(
            0,
            result(value=1 * scale, backend="cuda"),
            result(value=2 * scale, backend="cuda", variant="debug"),
            result(value=4 * scale, backend="torch"),
            device=device,
        )

    store(api, run("fast", 1), run("slow", 10))

    def speedups(baseline):
        return [cell["speedup"] for cell in api.items("matrix", baseline=baseline, device="fast")]

    assert speedups("backend:torch") == pytest.approx([4, 2, 1])
    assert speedups("variant:debug") == pytest.approx([2, 1, None])
    assert speedups("device:slow") == pytest.approx([10, 10, 10])
    asked = ("torch", "backend:torhc", "device:nope")
    codes = [api.request("GET", "matrix", params={"baseline": text}).status_code for text in asked]
    assert codes == [422, 404, 404]


@sqlite_only
def test_a_rate_is_sped_up_by_rising_and_a_wrong_baseline_gives_no_speed_up(api):
    store(
        api,
        make_run(
            0,
            result("rate", 30, unit="GB/s", backend="ours"),
            result("rate", 10, unit="GB/s", backend="theirs"),
            result("time", 1, backend="ours"),
            result("time", 9, backend="theirs", status="wrong"),
        ),
    )
    cells = api.items("matrix", baseline="backend:theirs", backend="ours")
    assert by(cells, "speedup", "name") == {"rate": pytest.approx(3), "time": None}


def test_the_share_of_the_peak_is_that_of_the_nearer_ceiling(api):
    cases = [
        result("stream", 2, bytes=10**9, operations=10**9),
        result("gemm", 1, bytes=10**6, operations=8 * 10**9),
        result("rate", 250, unit="GB/s"),
        result("unknown"),
    ]
    store(api, make_run(0, *PEAKS), make_run(1, *cases), make_run(1, *cases, device="no-peak"))
    cells = api.items("matrix", suite="ops", device="h100")
    shares = {"stream": 0.5, "gemm": 0.8, "rate": 0.25, "unknown": None}
    assert by(cells, "peak_share", "name") == pytest.approx(shares)
    assert by(cells, "bound", "name")["gemm"] == "compute"
    (alone,) = api.items("matrix", device="no-peak", q="stream")
    assert (alone["bandwidth"], alone["peak_share"]) == (pytest.approx(5e11), None)


def sweep(number, slow=1, **fields):
    return make_run(
        number,
        *(
            result("gemm", n * (slow if n > 100 else 1), params={"n": str(n), "dtype": dtype})
            for dtype in ("f16", "f32")
            for n in (1000, 64, 200)
        ),
        **fields,
    )


def test_a_curve_has_one_line_for_each_device_commit_and_setting_in_the_order_of_x(api):
    store(api, sweep(0), sweep(0, device="b200"), sweep(1, slow=2))
    lines = api.items("curves", name="gemm", x="n", commit=[sha(0), sha(1)])
    assert len(lines) == 6
    (newest,) = [c for c in lines if (c["commit"], c["params"]) == (sha(1), {"dtype": "f16"})]
    points = [(point["x"], point["value"]) for point in newest["points"]]
    assert points == [(64, 0.064), (200, 0.4), (1000, 2)]
    table = api.request("GET", "curves", params={"name": "gemm", "x": "n", "format": "csv"}).text
    assert len(list(csv.DictReader(table.splitlines()))) == 12


@sqlite_only
def test_a_line_never_mixes_commits_or_metrics_and_a_fault_is_a_gap(api):
    store(api, sweep(0))
    f16 = {"dtype": "f16"}
    time, memory = (result("gemm", params=f16 | {"n": 64}, unit=unit) for unit in ("ms", "MB"))
    store(api, make_run(1, time, memory, fault("gemm", "failed", params=f16 | {"n": 200})))
    size, time, _ = api.items("curves", name="gemm", x="n")
    assert (size["unit"], time["unit"], len(time["points"])) == ("B", "s", 1)
    assert [(gap["x"], gap["status"]) for gap in time["gaps"]] == [(200, "failed")]


@sqlite_only
def test_an_unknown_name_and_a_param_that_is_no_number_are_refused_with_what_there_is(api):
    store(api, sweep(0))
    assert "did you mean 'gemm'" in api.request("GET", "curves?name=gem&x=n").text
    assert "It has: n" in api.request("GET", "curves?name=gemm&x=dtype").text
