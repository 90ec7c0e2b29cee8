"""Whatever people and labs do, in any order, every surface agrees with a planted truth."""

from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from support import surfaces
from support.api import commit, make_run, result, sha
from support.histories import noisy

COMMITS = 36
POSITIONS = {sha(number): number for number in range(COMMITS)}
CASES = ("gelu", "matmul", "concat")
# Each device measures every so many commits.
DEVICES = {"h100": 1, "pi5": 3}
# With this many points before a slowdown and two in it, no detector may miss it.
ENOUGH_BEFORE = 5


@dataclass(frozen=True)
class Plant:
    """One case's fault: by device, a factor or a status from commit `start` until `end`."""

    start: int
    end: int
    effects: dict

    def at(self, device, number):
        return self.effects[device] if self.start <= number < self.end else 1.0


effects = st.sampled_from([2.0, 6.0, "wrong", "failed", 0.4, 1.0])
plants = st.builds(
    Plant,
    start=st.sampled_from([16, 17, 20]),
    end=st.sampled_from([COMMITS, COMMITS, 27]),
    effects=st.one_of(
        st.fixed_dictionaries(dict.fromkeys(DEVICES, effects)),
        effects.map(lambda effect: dict.fromkeys(DEVICES, effect)),
    ),
)
devices = st.sampled_from(list(DEVICES))
picks = st.integers(0, 99)


def is_bad(effect):
    return isinstance(effect, str) or effect > 1


def series_of(incident):
    return {(it["series"]["name"], it["series"]["device"]) for it in incident["changes"]}


class Project(RuleBasedStateMachine):
    def __init__(self, api):
        super().__init__()
        self.api = api
        self.head = COMMITS - 1
        self.uploaded, self.hidden, self.muted, self.retired = set(), set(), set(), set()
        # By case and device, the state that was last set of its change, and in which incident.
        self.triaged = {}
        self.ever_dismissed, self.held_open = set(), set()
        self.incidents = []

    @initialize(
        truth=st.fixed_dictionaries(dict.fromkeys(CASES, plants)), first=devices, hashing=devices
    )
    def plant(self, truth, first, hashing):
        self.truth, self.hashing = truth, hashing
        self.api.push(map(commit, range(COMMITS)), main=sha(self.head))
        surfaces.listen(self.api)
        self.upload(first, 0, 23, backwards=False)

    @rule(
        device=devices,
        start=st.integers(0, COMMITS - 1),
        count=st.sampled_from([COMMITS, 9, 3]),
        backwards=st.booleans(),
    )
    def upload(self, device, start, count, backwards):
        numbers = [(start + offset) % COMMITS for offset in range(count)]
        due = [at for at in numbers if at % DEVICES[device] == 0]
        new = [at for at in due[:: -1 if backwards else 1] if (device, at) not in self.uploaded]
        surfaces.store(self.api, *(self.run_at(device, number) for number in new))
        self.uploaded |= {(device, number) for number in new}
        if new:
            assert surfaces.badge(self.api) != "no regressions"

    def run_at(self, device, number):
        results = [
            {"suite": "ops", "name": case, "status": effect}
            if isinstance(effect := plant.at(device, number), str)
            else result(case, noisy(effect, case, device, number))
            for case, plant in self.truth.items()
        ]
        build = {"build": {"hash": str(number)}} if device == self.hashing else {}
        return make_run(number, *results, device=device, id=f"{device}-{number}", **build)

    @precondition(lambda self: self.incidents)
    @rule(
        pick=picks,
        state=st.sampled_from(["expected", "noise", "acknowledged", "open", "recovered"]),
    )
    def triage(self, pick, state):
        incident = self.incidents[pick % len(self.incidents)]
        assert surfaces.set_state(self.api, incident, state)["state"] == state
        for key, (_, home) in self.triaged.items():
            if home == incident["id"]:
                self.triaged[key] = (None, home)
        self.triaged |= dict.fromkeys(series_of(incident), (state, incident["id"]))
        if state not in ("open", "acknowledged"):
            self.ever_dismissed |= series_of(incident)
        elif incident["recovered_in"]:
            self.held_open |= series_of(incident)

    @rule(pick=picks)
    def hide_or_show(self, pick):
        late = sorted(run for run in self.uploaded if run[1] > 14)
        device, number = run = late[pick % len(late)]
        self.hidden ^= {run}
        self.api.send("PATCH", f"runs/{device}-{number}", {"hidden": run in self.hidden})

    @rule(case=st.sampled_from(CASES))
    def mute_or_unmute(self, case):
        self.muted ^= {case}
        self.api.configure(muted=sorted(self.muted))

    @rule(device=devices)
    def retire_or_bring_back(self, device):
        if any(name == device for name, _ in self.uploaded):
            self.retired ^= {device}
            self.api.send("PATCH", "devices", {"device": device, "retired": device in self.retired})

    @rule(head=st.sampled_from([COMMITS - 1, 25, 19, 14]))
    def force_push(self, head):
        self.head = head
        self.api.push(main=sha(head))

    @rule()
    def reanalyse(self):
        messages = surfaces.outbox(self.api)
        assert self.api.request("POST", "reanalyse").is_success
        assert self.api.incidents() == self.incidents
        assert surfaces.outbox(self.api) == messages

    def visible(self, device):
        runs = self.uploaded - self.hidden
        return sorted(at for name, at in runs if name == device and at <= self.head)

    def counts(self, case, device):
        return case not in self.muted and device not in self.retired

    def surely_stands(self, case, device):
        plant, points = self.truth[case], self.visible(device)
        if not (points and self.counts(case, device) and is_bad(plant.at(device, points[-1]))):
            return False
        before = sum(at < plant.start for at in points)
        is_plain = before >= ENOUGH_BEFORE and len(points) - before >= 2
        return is_plain or isinstance(plant.effects[device], str)

    def may_stand(self, case, device):
        """The end of a speed-up is a regression too, and a repair may take a few points to show."""
        plant, points = self.truth[case], self.visible(device)
        effect = plant.effects[device]
        if is_bad(effect):
            newest = points[-1:] if isinstance(effect, str) else points[-3:]
            shows = any(plant.at(device, at) == effect for at in newest)
        else:
            shows = effect < 1 and any(at >= plant.end for at in points)
        return shows and self.counts(case, device)

    def may_be_dismissed(self, case, device):
        """A dismissal of the case anywhere may cover it, unless this is much larger."""
        effects = self.truth[case].effects
        return any(
            effects[other] == effects[device] or (effects[other], effects[device]) == (6.0, 2.0)
            for dismissed, other in self.ever_dismissed
            if dismissed == case
        )

    @invariant()
    def surfaces_agree_with_each_other_and_the_truth(self):
        self.incidents = self.api.incidents()
        needing = surfaces.needing_attention(self.api)
        is_measured = any(self.visible(device) for device in DEVICES.keys() - self.retired)
        assert needing or (surfaces.badge(self.api) == "no regressions") == is_measured
        self.check_changes_are_real()
        self.check_attention(needing)
        self.check_reports_and_outbox(needing)

    def check_changes_are_real(self):
        for incident in self.incidents:
            for change in incident["changes"]:
                case, device = change["series"]["name"], change["series"]["device"]
                plant = self.truth[case]
                good, bad = POSITIONS.get(change["last_good"], -1), POSITIONS[change["first_bad"]]
                assert case not in self.muted
                assert plant.effects[device] != 1.0
                assert good < plant.start <= bad or good < plant.end <= bad
                assert bad <= self.head
                assert device not in self.retired or change["at_head"] is None

    def check_attention(self, needing):
        for incident in needing:
            keys = series_of(incident)
            assert incident["kind"] != "improvement"
            assert incident["state"] in ("open", "acknowledged")
            assert any(self.may_stand(*key) for key in keys) or keys & self.held_open
        flagged = set().union(*map(series_of, needing))
        for key in ((case, device) for case in CASES for device in DEVICES):
            state, _ = self.triaged.get(key, (None, None))
            if not self.surely_stands(*key):
                continue
            if state in ("expected", "noise"):
                assert key not in flagged
            elif state in ("open", "acknowledged") or not self.may_be_dismissed(*key):
                assert key in flagged

    def check_reports_and_outbox(self, needing):
        for incident in self.incidents[-2:]:
            verdict = "needs attention" if incident in needing else "needs no attention"
            assert f"{incident['state']}, and it {verdict}" in surfaces.report(self.api, incident)
        messages = surfaces.outbox(self.api)
        for number in {number for _, number in messages}:
            events = " ".join(event for event, about in messages if about == number)
            assert events.count("confirmed") <= 1
            assert "recovered recovered" not in events
        last_word = dict(map(reversed, messages))
        for incident in needing:
            if incident["confirmed"] and not series_of(incident) & self.triaged.keys():
                assert last_word.get(incident["id"]) != "recovered"
        # An id leads to the incident that it was merged into.
        told = {self.api.get(f"incidents/{number}")["id"] for number in last_word}
        assert {incident["id"] for incident in needing if incident["confirmed"]} <= told
        assert not told & {it["id"] for it in self.incidents if it["kind"] == "improvement"}


@pytest.mark.parametrize(("projects", "steps"), [(2, 10), (16, 20)])
@pytest.mark.slow
def test_every_surface_tells_the_planted_truth(open_api, new_database_url, projects, steps):
    run_state_machine_as_test(
        lambda: Project(open_api(new_database_url("sqlite"))),
        settings=settings(
            max_examples=projects,
            stateful_step_count=steps,
            suppress_health_check=list(HealthCheck),
            # Shrinking would run hundreds of projects.
            phases=[Phase.generate],
        ),
    )
