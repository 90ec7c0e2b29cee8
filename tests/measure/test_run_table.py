"""The figures in the table that `opwatch-agent run` prints."""

import pytest

from opwatch_agent.cli.run_table import _figures
from opwatch_agent.wire import Result


@pytest.mark.parametrize(("moved", "rate"), [(36_000_000, "0.036 GB/s"), (2e12, "2,000.0 GB/s")])
def test_a_rate_is_never_rounded_to_nothing(moved, rate):
    result = Result(name="copy", value=1, unit="s", bytes=int(moved))
    assert rate in _figures(result, None)
