"""A report as JUnit XML, with a test case for each series."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opwatch_agent.wire.answers import Difference
from opwatch_agent.wire.report import Report, cells
from opwatch_agent.wire.text import printable

_JUDGED = ("regression", "improvement", "unchanged", "wrong", "failed")
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> bytes:
    root = Element("testsuites", name="opwatch")
    suite = SubElement(root, "testsuite", name=printable(report.title))
    for row in report.ranked():
        _add_row(suite, row, report.base)
    _add_verdict(suite, report)
    summary = filter(None, [report.reason, *report.notes])
    SubElement(suite, "system-out").text = "\n".join(map(printable, summary))
    counts = {name: str(len(suite.findall(f".//{tag}"))) for name, tag in _COUNTS.items()}
    root.attrib |= counts
    suite.attrib |= counts
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document


def _add_verdict(suite: Element, report: Report) -> None:
    """Without it, a gate that is in doubt or has nothing to judge would look like a clean run."""
    is_undecided = report.verdict not in (None, "pass", "fail")
    if is_undecided or any(row.doubtful or row.lost for row in report.rows):
        test = SubElement(suite, "testcase", classname="opwatch", name="verdict")
        message = printable(report.reason)
        if is_undecided:
            SubElement(test, "error", type=str(report.verdict), message=message)
        else:
            SubElement(test, "skipped", message=message)


def _add_row(suite: Element, row: Difference, base: str | None) -> None:
    texts = {name: printable(text) for name, text in cells(row, base).items()}
    test = SubElement(suite, "testcase", classname=texts.pop("Device"), name=texts.pop("Case"))
    message = ", ".join(f"{name}: {text}" for name, text in texts.items() if text)
    if row.fails_gate:
        SubElement(test, "failure", type=row.verdict, message=message)
    elif row.verdict not in _JUDGED:
        SubElement(test, "skipped", message=message)
    else:
        SubElement(test, "system-out").text = message
