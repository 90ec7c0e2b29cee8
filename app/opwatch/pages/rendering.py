"""Templates, and the headers that every page is sent with."""

from typing import Any

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from opwatch.pages import phrases, session, sparklines, standings
from opwatch.pages.links import Links
from opwatch_agent.wire import doubt, report, text, wording
from opwatch_agent.wire.text import short

HEADERS = {
    # Plotly styles its charts inline. Scripts come only from this server's files.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("opwatch.pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {
    "ago": phrases.ago,
    "amount": wording.amount,
    "at_head": standings.at_head,
    "baseline_name": phrases.baseline_name,
    "case": report.case,
    "change": phrases.change,
    "counted": text.counted,
    "day": phrases.day,
    "duration": phrases.duration,
    "fact": phrases.fact,
    "flags": report.flags,
    "judged_to_show": doubt.judged_to_show,
    "heat": phrases.heat,
    "label": phrases.label,
    "labelled": phrases.labelled,
    "lane": phrases.lane,
    "leading_rate": phrases.leading_rate,
    "moment": phrases.moment,
    "numeric_heading": ">{}".format,
    "peak_share": phrases.peak_share,
    "percent": phrases.percent,
    "place": report.place,
    "qualifiers": phrases.qualifiers,
    "quantity": phrases.quantity,
    "remnant": standings.remnant,
    "sentence": phrases.sentence,
    "short": short,
    "size": phrases.size,
    "speed_change": wording.speed_change,
    "speedup_heat": phrases.speedup_heat,
    "standing": standings.standing,
    "times": phrases.times,
    "tone": phrases.tone,
}
templates.tests["notable"] = doubt.is_notable
templates.globals |= {"sparkline": sparklines.sparkline, "strip": sparklines.strip}


def render(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    project = getattr(request.state, "project", None)
    viewer = getattr(request.state, "viewer", None)
    frame = {
        "project": project,
        "viewer": viewer,
        "may_write": bool(project and viewer and viewer.may("write", project.name)),
        "csrf": session.csrf_token(session.form_key(request)),
        "to": Links(request, project),
        "query": request.query_params,
    }
    page = HTMLResponse(templates.get_template(template).render(frame | context), status, HEADERS)
    if session.has_lapsed(request):
        session.set_cookie(request, page, session.TOKEN_COOKIE, "")
    return page


def see_other(address: str) -> Response:
    return RedirectResponse(address, 303)
