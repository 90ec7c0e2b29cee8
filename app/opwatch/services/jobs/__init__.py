"""The lab: agents, and the jobs that confirm changes, bisect them and measure requested commits."""

from opwatch.services.jobs.actions import (
    advance,
    announce,
    cancel,
    expire,
    heartbeat,
    lease,
    report,
    request,
    start_bisection,
)
from opwatch.services.jobs.explaining import (
    accept_explanation,
    ask_for_explanation,
    explanation_obstacle,
)
from opwatch.services.jobs.follow_up import bisection_obstacle
from opwatch.services.jobs.views import (
    bisections,
    finished_requests,
    get,
    get_request,
    last_ended,
    list_agents,
    page,
    queue,
    requests_without_jobs,
)

__all__ = [
    "accept_explanation",
    "advance",
    "announce",
    "ask_for_explanation",
    "bisection_obstacle",
    "bisections",
    "cancel",
    "expire",
    "explanation_obstacle",
    "finished_requests",
    "get",
    "get_request",
    "heartbeat",
    "last_ended",
    "lease",
    "list_agents",
    "page",
    "queue",
    "report",
    "request",
    "requests_without_jobs",
    "start_bisection",
]
