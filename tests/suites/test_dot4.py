import itertools
import json

import pytest

from opwatch_agent.backends import ArrayOutput
from opwatch_agent.suites import Options, WrongOutputError, dot4
from opwatch_agent.wire import Device, Result
from support import needs

GOLDEN = json.loads((needs.ROOT / "tests/golden/dot4.json").read_text())
H100 = Device(name="lab-h100-0", vendor="nvidia", model="NVIDIA H100")


def result(name, seconds, **more):
    params = {"lanes": 1048576, "steps": 4096}
    return Result(name=name, params=params, unit="s", samples=[2 * seconds, seconds], **more)


def test_the_reference_gives_the_originals_outputs():
    assert [dot4.seed(repetition) for repetition in range(3)] == GOLDEN["seeds"]
    for (repetition, steps), group in itertools.groupby(
        GOLDEN["cases"], lambda row: (row["rep"], row["steps"])
    ):
        rows = list(group)
        for name, key in [("alu", "alu"), ("dot4i", "dot4")]:
            outputs = dot4.reference(name, [row["lane"] for row in rows], steps, repetition)
            assert outputs.tolist() == [row[key] for row in rows]


@pytest.mark.parametrize("lane", [0, 999])
def test_one_wrong_bit_in_the_first_or_last_lane_is_found(lane):
    case = dot4.cases(Options(lanes=1000, steps=3))[1]
    out = dot4.reference(case.name, range(1000), 3, 2)
    dot4.check(case, ArrayOutput(out), 2)
    out[lane] ^= 1
    with pytest.raises(WrongOutputError, match=f"lane {lane} of repetition 2"):
        dot4.check(case, ArrayOutput(out), 2)


def test_classic_lines_use_the_best_repetition_and_show_a_mismatch():
    lines = dot4.classic([result("dot4i", 1.234e-3), result("alu", 1e-3, status="wrong")], H100)
    assert lines[2] == "| dot4i | 1048576 | 4096 | 1.234 | 3480.52 | 301.27 | yes |"
    assert lines[4] == (
        'RESULT DOT4 vendor=nvidia device="NVIDIA H100" kernel=dot4i lanes=1048576 steps=4096 '
        "best_ms=1.234 gsteps_per_s=3480.52 ok=1"
    )
    assert (lines[3][-6:], lines[5][-4:]) == ("| NO |", "ok=0")


def test_the_summary_compares_the_instruction_with_the_others():
    used = result("dot4i", 2e-3, details={"instruction": "dp4a"})
    lines = dot4.summary([result("alu", 1e-3), used, result("dot4e", 8e-3)], H100)
    assert lines[1] == "dot4i (dp4a) runs at 4.00× dot4e and 0.50× alu"
