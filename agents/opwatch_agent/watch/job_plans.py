"""Deciding, from the agent's own clone and watch file, what a job may make it build."""

from dataclasses import dataclass

from opwatch_agent import git
from opwatch_agent.checkout import DETACHED
from opwatch_agent.watch.branch import Branch
from opwatch_agent.watch.config import WatchFile
from opwatch_agent.wire.jobs import ExplanationTask, Job


class RefusalError(Exception):
    """The job asks for something that this agent must not do."""


class UnknownCommitError(Exception):
    """The repository does not have the commit, at least not yet."""


@dataclass(frozen=True)
class Plan:
    # By commit, in the job's order, the branch that its runs are filed under.
    branches: dict[str, str]
    # Revisions that reach the commits which the server may not know.
    graph: tuple[str, ...] = ()


def plan(job: Job, watch: WatchFile, branch: Branch) -> Plan:
    if not job.commits:
        raise RefusalError("the job names no commit")
    if not all(sha in branch.depths for sha in job.commits):
        branch.refresh()
    if job.kind == "request":
        return _plan_request(job, watch, branch)
    whole_hashes = {sha: _on_line(sha, branch) for sha in job.commits}
    if off_branch := [sha for sha, whole in whole_hashes.items() if not whole]:
        raise RefusalError(f"{off_branch[0][:7]} is not on {branch.name}")
    return Plan(dict.fromkeys(filter(None, whole_hashes.values()), branch.name))


def _plan_request(job: Job, watch: WatchFile, branch: Branch) -> Plan:
    wanted, folder = job.commits[0], branch.clone.folder
    if sha := _on_line(wanted, branch):
        # A commit on the branch is its own merge base, so its parent serves.
        parents = (git.commit(folder, sha).parents or [])[:1]
        return Plan(dict.fromkeys([*parents, sha], branch.name))
    off_branch = f"{wanted[:7]} is not on {branch.name}"
    if watch.pull_requests != "approved":
        raise RefusalError(f'{off_branch}, and the watch file has pull_requests = "never"')
    if not job.approved:
        raise RefusalError(f"{off_branch}, and only a `ci` token may request such a commit")
    if not (sha := branch.clone.fetch_commit(wanted)):
        raise UnknownCommitError(f"the repository has no commit {wanted}: push it first")
    base = _fork_point(sha, branch)
    # Under the watched branch's name, its run could become that branch's head.
    label = job.branch if job.branch and job.branch != branch.name else DETACHED
    branches = {base: branch.name} if base else {}
    return Plan(branches | {sha: label}, (sha, f"^{branch.head}"))


def explained_commits(task: ExplanationTask, watch: WatchFile, branch: Branch) -> tuple[str, str]:
    """The whole hashes of an explanation's two commits, under the rules that hold for jobs."""
    if not {task.base, task.head} <= branch.depths.keys():
        branch.refresh()
    base, head = _on_line(task.base, branch), _on_line(task.head, branch)
    if not head and task.approved and watch.pull_requests == "approved":
        head = branch.clone.fetch_commit(task.head)
    if not base or not head:
        raise RefusalError(f"{(task.head if base else task.base)[:7]} is not on {branch.name}")
    return base, head


def _on_line(sha: str, branch: Branch) -> str | None:
    whole = sha if sha in branch.depths else branch.clone.find(sha)
    return whole if whole in branch.depths else None


def _fork_point(sha: str, branch: Branch) -> str | None:
    """The merge base, or the newest commit of the branch's line that leads to it."""
    folder = branch.clone.folder
    base = git.merge_base(folder, branch.head, sha)
    if base is None or base in branch.depths:
        return base
    shared = [
        ancestor
        for ancestor in git.run(folder, "rev-list", base).split()
        if ancestor in branch.depths
    ]
    return max(shared, key=branch.depths.__getitem__, default=None)
