"""A project with several incidents to work through."""

from support.api import commit, sha
from support.histories import history, steps
from support.surfaces import store

# Each case changes at a commit of its own. The regressions are listed in this order.
CASES = {
    "flash_attn": steps((1.0, 12), (2.0, 24)),
    "matmul": steps((1.0, 16), (1.5, 20)),
    "softmax": steps((1.0, 20), (1.2, 16)),
    "concat": steps((1.0, 24), (0.5, 12)),
}


def runs():
    on_h100 = history({name: CASES[name] for name in ("flash_attn", "softmax", "concat")})
    return [*on_h100, *history({"matmul": CASES["matmul"]}, device="b200")]


def fill(api):
    """Returns each case's incident id."""
    api.push(map(commit, range(36)), main=sha(35))
    store(api, *runs())
    return ids_by_case(api)


def ids_by_case(api):
    changed = (incident for incident in api.incidents() if incident["changes"])
    return {incident["changes"][0]["series"]["name"]: incident["id"] for incident in changed}
