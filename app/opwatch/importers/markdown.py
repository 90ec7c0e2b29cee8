"""The rows of Markdown tables."""

import re

_RULE = re.compile(r"[-:|+=\s]++")


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.lstrip("> ").strip("|").split("|")]


def is_rule(line: str) -> bool:
    return bool(_RULE.fullmatch(line))


def check_row(line: str, row: list[str], columns: list[str]) -> None:
    if len(row) != len(columns):
        raise ValueError(f"the row has {len(row)} cells, but its header has {len(columns)}")
    if line.startswith("|") and not line.endswith("|"):
        raise ValueError("the row is cut off")
