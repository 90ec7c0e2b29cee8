"""The worker: claim, read, analyse, write, group, notify."""

from opwatch.services.worker.loop import drain, start_notifying, step, wait_for_analysis, work

__all__ = ["drain", "start_notifying", "step", "wait_for_analysis", "work"]
