"""What is measured: cases, inputs, reference answers, and byte and operation counts."""

from opwatch_agent.errors import AgentError
from opwatch_agent.registry import Registry
from opwatch_agent.suites.checks import WrongOutputError, expect_close, expect_equal, sample
from opwatch_agent.suites.model import Case, Facts, Options, Output, Suite

__all__ = [
    "Case",
    "Facts",
    "Options",
    "Output",
    "Suite",
    "WrongOutputError",
    "expect_close",
    "expect_equal",
    "sample",
]

SUITES = Registry(
    "suite",
    "opwatch.suites",
    {
        "ops": "opwatch_agent.suites.ops:SUITE",
        "dot4": "opwatch_agent.suites.dot4:SUITE",
        "gdn": "opwatch_agent.suites.gdn:SUITE",
        "elementwise": "opwatch_agent.suites.elementwise:SUITE",
        "postops": "opwatch_agent.suites.postops:SUITE",
        "llm": "opwatch_agent.suites.llm:SUITE",
        "peak": "opwatch_agent.suites.peak:SUITE",
    },
)


def load_suite(name: str) -> Suite:
    suite = SUITES.load(name)
    if not isinstance(suite, Suite) or suite.name != name:
        raise AgentError(f"the entry point {name!r} must name a Suite whose name is {name!r}")
    return suite
