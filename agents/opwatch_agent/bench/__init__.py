"""What a benchmark in a user's repository imports, and the code that measures it.

Everything here runs in the user's interpreter, so it needs only the standard library of Python 3.9.
The three names below are public, and the modules are private.
"""

from opwatch_agent.bench.declarations import Skip, Work, benchmark

__all__ = ["Skip", "Work", "benchmark"]
