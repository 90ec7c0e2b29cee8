"""The databases and the server processes that the benchmarks measure, and how they report."""

import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Any

import httpx
import psutil
import psycopg

from benchmarks.workload import PROJECT

KINDS = ("sqlite", "postgresql")
API = f"/api/v1/projects/{PROJECT}"
MOST_MEGABYTES = 300


@dataclass(frozen=True)
class Databases:
    """SQLite's files in a folder, or with a port the databases of PostgreSQL's cluster there."""

    folder: Path
    port: int | None = None

    def url(self, name: str) -> str:
        if self.port is None:
            return f"sqlite:///{self.folder / name}.db"
        return f"postgresql://opwatch@127.0.0.1:{self.port}/{name}"

    def create(self, name: str) -> str:
        """Make an empty database in the place of any that has this name. Returns its URL."""
        if self.port is None:
            for path in self.folder.glob(f"{name}.db*"):
                path.unlink()
        else:
            with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
                connection.execute(f"DROP DATABASE IF EXISTS {name}")
                connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def backends(self, client: psutil.Process) -> list[psutil.Process]:
        """PostgreSQL's processes that serve a client. SQLite has none."""
        if self.port is None:
            return []
        ports = [connection.laddr.port for connection in client.net_connections()]
        with psycopg.connect(self.url("postgres")) as connection:
            query = "SELECT pid FROM pg_stat_activity WHERE client_port = ANY(%s)"
            return [psutil.Process(pid) for (pid,) in connection.execute(query, [ports])]

    def size(self, name: str) -> int:
        """The bytes of every table and index, without the write-ahead log."""
        if self.port is None:
            with closing(sqlite3.connect(self.folder / f"{name}.db")) as file:
                query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                return int(file.execute(query).fetchall()[0][0])
        with psycopg.connect(self.url(name), autocommit=True) as connection:
            # As autovacuum would within a minute, so that the room of dead rows is used again.
            connection.execute("VACUUM backlog, trends, cached_results, cached_memos")
            return int(connection.execute("SELECT pg_database_size(%s)", [name]).fetchall()[0][0])

    def cache_size(self, name: str) -> int:
        """The part of `size` that the worker's caches take, dead rows included."""
        if self.port is None:
            with closing(sqlite3.connect(self.folder / f"{name}.db")) as file:
                query = "SELECT sum(pgsize) FROM dbstat WHERE name LIKE 'cached%'"
                return int(file.execute(query).fetchall()[0][0])
        with psycopg.connect(self.url(name)) as connection:
            sizes = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
            return int(connection.execute(f"{sizes} WHERE relname LIKE 'cached%'").fetchall()[0][0])


@contextmanager
def databases(kind: str, folder: Path) -> Iterator[Databases]:
    """PostgreSQL runs with its default settings, so it syncs every commit."""
    folder.mkdir(parents=True, exist_ok=True)
    if kind == "sqlite":
        yield Databases(folder)
        return
    cluster, port = folder / "postgresql", _free_port()
    if not cluster.exists():
        cluster.mkdir()
        if os.geteuid() == 0:
            folder.chmod(0o755)
            shutil.chown(cluster, "nobody")
        _postgres(cluster, "initdb", "--no-sync", "-Atrust", "-Uopwatch", "-EUTF8", "--no-locale")
    options = f"-p {port} -h 127.0.0.1 -k {cluster}"
    _postgres(cluster, "pg_ctl", "start", "--wait", "-l", "log", "-o", options)
    try:
        yield Databases(folder, port)
    finally:
        _postgres(cluster, "pg_ctl", "stop", "--wait", "-m", "fast")


def _postgres(cluster: Path, program: str, *arguments: str) -> None:
    debian = map(str, Path("/usr/lib/postgresql").glob("*/bin"))
    path = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], *debian]))
    if path is None:
        raise SystemExit("PostgreSQL is not installed: install it, or pass --only sqlite")
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    command = [path, "-D", "data", *arguments]
    subprocess.run(command, check=True, user=user, cwd=cluster, stdout=subprocess.DEVNULL)


@dataclass(frozen=True)
class Server:
    http: httpx.Client
    process: psutil.Process

    def seconds(self, method: str, path: str, **options: Any) -> float:
        """How long a request takes. It must succeed."""
        started = time.perf_counter()
        response = self.http.request(method, path, **options)
        elapsed = time.perf_counter() - started
        if not response.is_success:
            raise SystemExit(f"{method} {path} gave {response.status_code}: {response.text}")
        return elapsed

    def upload(self, runs: Sequence[bytes]) -> float:
        """Send runs one after another. Returns the seconds that they took."""
        return sum(self.seconds("POST", "/api/v1/runs", content=run) for run in runs)

    def get(self, path: str, **query: Any) -> Any:
        return self.http.get(path, params=query).raise_for_status().json()

    def wait_for_analysis(self) -> None:
        while self.get("/healthz")["analysis_backlog"]:
            time.sleep(0.05)

    @property
    def worker(self) -> psutil.Process:
        (worker,) = self.process.children()
        return worker

    def report_memory(self, when: str) -> None:
        for name, process in {"server": self.process, "worker": self.worker}.items():
            report(f"{name}'s peak MB {when}", peak_megabytes(process), most=MOST_MEGABYTES)


def peak_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


@contextmanager
def opwatch(url: str, code: Path | None = None) -> Iterator[Server]:
    """`opwatch serve` with its worker, and a client with an admin's token.

    `code` is a folder with the files of another release.
    """
    paths = {"PYTHONPATH": f"{code / 'app'}{os.pathsep}{code / 'agents'}"} if code else {}
    create = ["token", "create", f"benchmark-{token_hex(4)}", "--role", "admin"]
    token = subprocess.check_output(
        [sys.executable, "-m", "opwatch", *create],
        env=os.environ | paths | {"OPWATCH_DATABASE_URL": url},
        text=True,
    ).strip()
    with serving(url, "opwatch", "serve", **paths) as server:
        server.http.headers["Authorization"] = f"Bearer {token}"
        yield server


@contextmanager
def serving(url: str, *module: str, **variables: str) -> Iterator[Server]:
    port = _free_port()
    command = [sys.executable, "-m", *module, "--port", str(port)]
    environment = os.environ | variables | {"OPWATCH_DATABASE_URL": url}
    with (
        subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600) as http,
    ):
        try:
            while not _answers(http):
                if process.poll() is not None:
                    raise SystemExit(f"{' '.join(command)} ended with {process.returncode}")
                time.sleep(0.1)
            http.headers["Content-Type"] = "application/json"
            yield Server(http, psutil.Process(process.pid))
        finally:
            process.terminate()


def _answers(http: httpx.Client) -> bool:
    try:
        http.get("/healthz")
    except httpx.TransportError:
        return False
    return True


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def report(
    label: str, figure: float, detail: str = "", *, least: float = 0, most: float = 0
) -> None:
    target = ""
    if least or most:
        met = figure >= least if least else figure <= most
        target = f"{'≥' if least else '≤'} {least or most:<4g} {'met' if met else 'MISSED'}"
    print(f"  {label:<50}{figure:8.2f}  {target:<15}{detail}", flush=True)
