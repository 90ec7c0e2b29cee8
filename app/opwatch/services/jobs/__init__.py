"""The lab: agents, and the jobs that confirm changes, bisect them and measure requested commits."""

from opwatch.services.jobs.actions import (
    advance,
    announce,
    cancel,
    heartbeat,
    lease,
    report,
    request,
    start_bisection,
)
from opwatch.services.jobs.views import (
    bisections,
    finished_requests,
    get,
    get_request,
    list_agents,
    page,
    queue,
)

__all__ = [
    "advance",
    "announce",
    "bisections",
    "cancel",
    "finished_requests",
    "get",
    "get_request",
    "heartbeat",
    "lease",
    "list_agents",
    "page",
    "queue",
    "report",
    "request",
    "start_bisection",
]
