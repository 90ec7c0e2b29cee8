import numpy as np
import pytest

from opwatch_agent.backends import ArrayOutput
from opwatch_agent.suites import Options, WrongOutputError, peak
from opwatch_agent.wire import Result


def test_copy_counts_bytes_read_and_written_and_halves_to_fit():
    copy = peak.cases(Options())[0]
    assert (copy.bytes, copy.smaller.params) == (2 * 2**30, {"mib": 512})


def test_a_chain_that_is_one_step_short_is_wrong():
    fma = peak.cases(Options())[1].with_params(lanes=3000)
    out = (np.arange(3000) % 1024 + fma.count("steps")).astype(np.float32)
    peak.check(fma, ArrayOutput(out), 0)
    with pytest.raises(WrongOutputError):
        peak.check(fma, ArrayOutput(out - 1), 0)


def test_a_share_is_of_whichever_ceiling_limits_the_case():
    copy = Result(suite="peak", name="copy", unit="B/s", samples=[90, 100])
    fma = Result(suite="peak", name="fma", unit="FLOP/s", samples=[1000])
    roofline = peak.roofline([copy, fma])
    case = Result(name="case", unit="s", value=2, bytes=100, operations=10)
    assert roofline.share(case, 2) == 0.5
    assert roofline.share(case.model_copy(update={"operations": 1500}), 2) == 0.75
    assert peak.roofline([copy]) is None
