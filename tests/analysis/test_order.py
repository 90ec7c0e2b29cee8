"""A line that is continued is the line that the whole graph gives."""

import random

import pytest

from opwatch.analysis.order import Node, branch_line, continued

NAMES = {"main"}


def from_scratch(graph, set_head, known):
    members = [commit for commit, node in graph.items() if node.branches & NAMES]
    return branch_line(graph, members, set_head, known)


def facts(line):
    by_device = [line.measured_by(device, epoch) for device in (1, 2) for epoch in (None, "a")]
    return line.commits, line.breaks, line.positions, line.measured, by_device


def with_a_run(node, chance, clock):
    return node._replace(
        first_run_at=min(node.first_run_at or clock, clock - chance.choice([0, 0, 0, 9])),
        branches=node.branches | {chance.choice(["main", "main", "main", "topic"])},
        measured=node.measured | {(chance.choice([1, 2]), chance.choice("ab"))},
    )


def one_change(graph, line, chance, clock):
    """Mostly a commit on the head, but also forks, breaks, merges, reruns and hidden runs."""
    old, head = chance.choice(list(graph)), (line.commits or [1])[-1]
    match chance.choices(["add", "rerun", "hide"], [12, 6, 1])[0]:
        case "rerun":
            return old, with_a_run(graph[old], chance, clock)
        case "hide":
            return old, Node(*graph[old][:3])
    parents = chance.choice([*[(head,)] * 5, (len(graph),), (head, old), (old,), None])
    node = Node(str(len(graph) + 1), parents, chance.choice([clock, clock, clock - 5, None]))
    return len(graph) + 1, with_a_run(node, chance, clock) if chance.random() < 0.8 else node


@pytest.mark.slow
def test_a_continued_line_is_the_one_worked_out_from_scratch():
    shortcuts = 0
    for seed in range(300):
        chance = random.Random(seed)
        graph = {1: Node("1", chance.choice([(), None]), 10.0)}
        setting = (None, 0)
        line = from_scratch(graph, *setting)
        for clock in range(20, 45):
            if chance.random() < 0.05:
                setting = (chance.choice(list(graph)), len(graph))
                line = from_scratch(graph, *setting)
            graph, changed = dict(graph), set()
            for _ in range(chance.choice([1, 1, 2, 3])):
                commit, graph[commit] = one_change(graph, line, chance, clock)
                changed.add(commit)
            expected = from_scratch(graph, *setting)
            quick = continued(line, graph, changed, NAMES)
            shortcuts += quick is not None
            line = quick or expected
            assert facts(line) == facts(expected), seed
    assert shortcuts > 1500
