"""What a change of the public surface breaks for those who use the recorded one."""

import math

from support.surface.schemas import LOWER_LIMITS, UPPER_LIMITS


def breaks(recorded, current):
    """One sentence for each removal or narrowing. An addition is one only if it is required."""
    problems = []
    for name in sorted(recorded | current):
        parent = name.rpartition(" > ")[0]
        if name not in current:
            # What was inside it has gone with it.
            if parent in current or parent not in recorded:
                problems.append(f"{name}: was removed")
        elif name in recorded:
            problems += [f"{name}: {text}" for text in _changes(recorded[name], current[name])]
        elif parent in recorded and current[name].get("required"):
            problems.append(f"{name}: is new and required")
    return problems


def _changes(old, new):
    flow = old.get("flow")
    if new.get("required") and not old.get("required"):
        yield "has become required"
    if flow in ("in", "both") and (lost := _types_beyond(old, new)):
        yield f"no longer takes {lost}"
    if flow in ("out", "both") and (gained := _types_beyond(new, old)):
        yield f"may now be {gained}"
    if "values" in new and "values" not in old and flow != "out":
        yield f"now takes only {new['values']}"
    if "values" in new and (lost := [v for v in old.get("values", []) if v not in new["values"]]):
        yield f"has lost the values {lost}"
    yield from _tighter_limits(old.get("limits", {}), new.get("limits", {}))
    if old.get("position", new.get("position")) != new.get("position"):
        yield "has moved among the positional parameters"
    if not old.get("required") and _default(old) != _default(new):
        yield f"has the default {new.get('default')!r} instead of {old.get('default')!r}"


def _types_beyond(facts, other):
    """The types that one entry has and the other does not cover, as text."""
    covered = set(other.get("types", []))
    covered |= {"integer"} if "number" in covered else set()
    covered |= {"int"} if "float" in covered else set()
    return "" if "any" in covered else ", ".join(sorted(set(facts.get("types", [])) - covered))


def _tighter_limits(old, new):
    for key, limit in new.items():
        if key in LOWER_LIMITS:
            is_tighter = limit > old.get(key, -math.inf)
        elif key in UPPER_LIMITS:
            is_tighter = limit < old.get(key, math.inf)
        else:
            is_tighter = limit != old.get(key)
        if is_tighter:
            yield f"has the {key} {limit!r} instead of {old.get(key)!r}"


def _default(facts):
    """A schema shows an empty list or table only where it is not made by a factory."""
    default = facts.get("default")
    return None if default in ([], {}) else default
