"""Real git repositories for tests of the watching agent."""

import subprocess
import time

import psutil

IDENTITY = ["-c", "user.name=A. Dev", "-c", "user.email=dev@example.invalid"]


class Repo:
    """A repository whose `shas` are the commits made through it, oldest first."""

    def __init__(self, folder):
        self.folder = folder
        self.shas = []
        folder.mkdir(parents=True)
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        command = ["git", *IDENTITY, "-c", "commit.gpgsign=false", *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def commit(self, files=None, subject=None):
        number = len(self.shas)
        for name, text in (files or {"counter": str(number)}).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", subject or f"Change {number}")
        self.shas.append(self.git("rev-parse", "HEAD"))
        return self.shas[-1]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def words_in(path):
    return path.read_text().split() if path.exists() else []
