"""A PostgreSQL server of the tests' own, on a free port."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from support import needs
from support.processes import free_port

# PostgreSQL refuses to run as root.
_USER = "nobody" if os.geteuid() == 0 else None


def _programs():
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return (
        installed[-1].parent if installed else needs.missing("PostgreSQL", "apt install postgresql")
    )


class Postgres:
    def __init__(self, *, durable=False):
        self._bin = _programs()
        self._folder = Path(tempfile.mkdtemp(prefix="opwatch-postgres-"))
        self._names = (f"test{number}" for number in itertools.count())
        self._durable = durable
        self.port = free_port()
        if _USER:
            shutil.chown(self._folder, _USER)
        self._run(
            "initdb", "--no-sync", "-A", "trust", "-U", "opwatch", "-E", "UTF8", "--no-locale"
        )
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} -c max_connections=200"
        if not self._durable:
            options += " -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "-l", self._folder / "log", "-o", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--wait", "-m", mode)

    def close(self):
        self.stop("immediate")
        shutil.rmtree(self._folder)

    def url(self, name):
        return f"postgresql://opwatch@127.0.0.1:{self.port}/{name}"

    def create_database(self, template="template1"):
        """Returns its URL."""
        name = next(self._names)
        self._execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def load(self, dump):
        """A new database from the text of a `pg_dump`. Returns its URL."""
        url = self.create_database()
        command = [self._bin / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", url]
        subprocess.run(command, input=dump, check=True, stdout=subprocess.DEVNULL)
        return url

    def drop_database(self, url):
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        command = [self._bin / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, user=_USER, cwd=self._folder, capture_output=True)
