"""Confirm the report, scores, matrix, curves and noise from the result files themselves.

python -m benchmarks.confirm_figures [--asv FOLDER] [--github-action DATA.JS]

Each history is imported and asked through the API. The expected figures are worked out here from
the files' JSON, without opwatch's readers or analysis. The demo's simulated lab is always checked.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby, pairwise, product
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from fastapi.testclient import TestClient

from opwatch.cli.demo import fill_with_lab
from opwatch.demo import lab
from opwatch.server import create_app
from opwatch.settings import Settings
from opwatch.store.schema import open_database

TOLERANCE = 1e-9
# Noise is a robust estimate, so a second estimator agrees only roughly.
NOISE_FACTOR = 2
NOISE_POINTS = 30

# A name, its params in order of their keys, and a backend.
Key = tuple[str, tuple[tuple[str, str], ...], str]
Ask = Callable[..., Any]
# What the server says, and what the files say.
Pairs = Iterator[tuple[float, float]]


@dataclass
class Measured:
    """The good times of one commit on one device."""

    sha: str
    epoch: str = ""
    seconds: dict[Key, float] = field(default_factory=dict)
    peak_shares: dict[Key, float] = field(default_factory=dict)


# By device, oldest first.
Files = dict[str, list[Measured]]


def key(name: str, params: dict[str, Any], backend: str = "") -> Key:
    pairs = sorted((param, str(value).strip("'")) for param, value in params.items())
    return name.removeprefix("benchmarks."), tuple(pairs), backend


def key_of(series: dict[str, Any]) -> Key:
    return key(series["name"], series["params"], series["backend"])


def read_asv(folder: Path) -> Files:
    described = json.loads((folder / "benchmarks.json").read_bytes())
    documents = [json.loads(path.read_bytes()) for path in folder.glob("*/*-*.json")]
    files = defaultdict(list)
    for document in sorted(documents, key=lambda document: document["date"]):
        measured = Measured(document["commit_hash"])
        for name, (values, grid, *_) in document["results"].items():
            for setting, value in zip(product(*grid), values or (), strict=False):
                params = dict(zip(described[name]["param_names"], setting, strict=True))
                if value and not math.isnan(value):
                    measured.seconds[key(name, params)] = value
        files[document["params"]["machine"]].append(measured)
    return files


def read_github_action(path: Path) -> Files:
    """Its entries are in the order of the pushes. Its values must be in nanoseconds."""
    text = path.read_text()
    return {
        device: [
            Measured(
                entry["commit"]["id"],
                seconds={key(b["name"], {}): b["value"] / 1e9 for b in entry["benches"]},
            )
            for entry in entries
        ]
        for device, entries in json.loads(text[text.index("{") :])["entries"].items()
    }


def read_lab() -> Files:
    files = defaultdict(list)
    for run in (json.loads(run.model_dump_json()) for run in lab.runs()):
        measured = Measured(run["commit"]["sha"], run["environment"].get("driver", ""))
        good = [result for result in run["results"] if result["status"] == "ok"]
        peak = {result["name"]: median(result["samples"]) for result in good if result["control"]}
        for result in good:
            if not result["control"]:
                least = max(result["bytes"] / peak["copy"], result["operations"] / peak["fma"])
                measured.seconds[key_of(result)] = median(result["samples"])
                measured.peak_shares[key_of(result)] = least / median(result["samples"])
        files[run["device"]["name"]].append(measured)
    return files


def slowdown(before: Measured, after: Measured, cases: set[Key] | None = None) -> float:
    shared = cases or before.seconds.keys() & after.seconds.keys()
    return geometric_mean(after.seconds[case] / before.seconds[case] for case in shared)


def scores(ask: Ask, files: Files) -> Pairs:
    for device, commits in files.items():
        expected = [100.0]
        for before, after in pairwise(commits):
            step = slowdown(before, after) if before.epoch == after.epoch else 1
            expected.append(expected[-1] / step)
        given = [item["score"] for item in ask("scores", device=device)]
        yield from zip(given, expected, strict=True)


def report(ask: Ask, files: Files) -> Pairs:
    longest = max(files.values(), key=len)
    for mean in ask("report", base=longest[0].sha, head=longest[-1].sha)["devices"]:
        commits = files[mean["device"]]
        cases = commits[0].seconds.keys() & commits[-1].seconds.keys()
        epochs = [list(stretch) for _, stretch in groupby(commits, lambda commit: commit.epoch)]
        yield mean["slowdown"], math.prod(slowdown(e[0], e[-1], cases) for e in epochs)
        yield mean["cases"], len(cases)


def matrix(ask: Ask, files: Files) -> Pairs:
    baseline = next(iter(files))
    cells = {
        (cell["series"]["device"], key_of(cell["series"])): cell
        for cell in ask("matrix", baseline=f"device:{baseline}")
    }
    for device, commits in files.items():
        for case, seconds in commits[-1].seconds.items():
            cell = cells[device, case]
            yield cell["value"], seconds
            if other := files[baseline][-1].seconds.get(case):
                yield cell["speedup"], other / seconds
            if share := commits[-1].peak_shares.get(case):
                yield cell["peak_share"], share


def curves(ask: Ask, files: Files) -> Pairs:
    newest = {device: commits[-1].seconds for device, commits in files.items()}
    names = {key_of(series)[0]: series["name"] for series in ask("series")}
    cases = [case for seconds in newest.values() for case in seconds]
    swept = {(name, x) for name, params, _ in cases for x, _ in params if x in ("size", "cols")}
    for name, x in sorted(swept):
        for line in ask("curves", name=names[name], x=x):
            for point in line["points"]:
                case = key(name, line["params"] | {x: int(point["x"])}, line["backend"])
                yield point["value"], newest[line["device"]][case]


def noise(ask: Ask, files: Files) -> Pairs:
    """The noise here is from the median difference between neighbours, which steps do not move."""
    for item in ask("noise"):
        commits, case = files[item["series"]["device"]], key_of(item["series"])
        own = [c for c in commits if case in c.seconds and c.epoch == commits[-1].epoch][-100:]
        moves = [abs(math.log(b.seconds[case] / a.seconds[case])) for a, b in pairwise(own)]
        if len(own) >= NOISE_POINTS and median(moves):
            yield item["noise"], median(moves) / 0.6745 / math.sqrt(2)


def confirm(http: TestClient, project: str, files: Files) -> bool:
    def ask(route: str, **query: Any) -> Any:
        response = http.get(f"/api/v1/projects/{project}/{route}", params=query)
        answer = response.raise_for_status().json()
        if answer.get("next"):
            return answer["items"] + ask(route, **query | {"cursor": answer["next"]})
        return answer.get("items", answer)

    agrees = True
    for check in (report, scores, matrix, curves, noise):
        errors = sorted(abs(math.log(given / expected)) for given, expected in check(ask, files))
        limit = math.log(NOISE_FACTOR) if check is noise else TOLERANCE
        within = sum(error <= limit for error in errors)
        agrees &= within >= len(errors) * (0.9 if check is noise else 1)
        outcome = f"{within:,} of {len(errors):,} agree" if errors else "does not apply"
        worst = f", the median within {math.expm1(median(errors)):.2g}" if errors else ""
        print(f"{project:<16}{check.__name__:<8}{outcome}{worst}")
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--asv", type=Path)
    parser.add_argument("--github-action", type=Path)
    given = parser.parse_args()
    readers = {"asv": (given.asv, read_asv), "action": (given.github_action, read_github_action)}
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/opwatch.db"
        settings, histories = Settings(database_url=url, private=False), {lab.PROJECT: read_lab()}
        for project, (path, read) in readers.items():
            if path:
                command = [sys.executable, "-m", "opwatch", "import", path, "--project", project]
                environment = os.environ | {"OPWATCH_DATABASE_URL": url}
                subprocess.run(command, env=environment, check=True, capture_output=True)
                histories[project] = read(path)
        with closing(open_database(url)) as database:
            fill_with_lab(database, settings)
            with TestClient(create_app(settings, database)) as http:
                outcomes = [confirm(http, name, files) for name, files in histories.items()]
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
