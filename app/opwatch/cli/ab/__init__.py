"""`opwatch ab`: is my working tree faster than its merge base?"""

from opwatch.cli.ab.command import ab

__all__ = ["ab"]
