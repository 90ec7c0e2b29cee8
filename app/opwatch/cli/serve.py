"""`opwatch serve`: the API, the pages and a worker."""

import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated

import typer

from opwatch.cli.context import load_settings, open_database, start_logging, tune_interpreter
from opwatch.errors import Conflict
from opwatch.settings import Settings

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]

log = logging.getLogger(__name__)


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
    no_worker: Annotated[
        bool, typer.Option("--no-worker", help="Leave analysis to `opwatch worker`.")
    ] = False,
) -> None:
    """Serve the API and the pages, and analyse what arrives."""
    start_logging()
    run_server(load_settings(), listen(host, port), with_worker=not no_worker)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Conflict(
            f"cannot listen on {host}:{port}: {cause}\n  Choose another --port or --host."
        ) from None
    # Connections inherit it. Without it each answer on a kept connection waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_server(settings: Settings, listener: socket.socket, *, with_worker: bool) -> None:
    # The other commands need neither, and they take a while to import.
    import uvicorn

    from opwatch.server import create_app

    tune_interpreter()
    with open_database(settings) as database, _worker(settings) if with_worker else nullcontext():
        app = create_app(settings, database)
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=10)
        log.info("Serving %s at %s", database.name, address_of(listener))
        uvicorn.Server(config).run([listener])


@contextmanager
def _worker(settings: Settings) -> Iterator[None]:
    """Keep a worker process running. It ends when its stdin closes, and so with this process."""
    command = [sys.executable, "-m", "opwatch", "worker", "--until-stdin-closes"]
    environment = os.environ | {"OPWATCH_DATABASE_URL": settings.database_url}
    reading, writing = os.pipe()
    ending = threading.Event()

    def supervise() -> None:
        while not ending.is_set():
            # In a session of its own, so that Ctrl-C reaches the server alone.
            ended = subprocess.run(command, stdin=reading, env=environment, start_new_session=True)
            if not ending.wait(1):
                log.error("The worker ended with status %d: starting another", ended.returncode)

    thread = threading.Thread(target=supervise, name="worker", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ending.set()
        os.close(writing)
        thread.join()
        os.close(reading)
