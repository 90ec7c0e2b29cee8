from contextlib import ExitStack, closing

import httpx
import pytest

from support.api import Api
from support.processes import ServerProcess
from support.uploaders import Uploaders


@pytest.fixture
def uploaders(tmp_path, token):
    with closing(Uploaders(tmp_path, token)) as made:
        yield made


@pytest.fixture
def start_replica(database_url, token, tmp_path):
    """Starts an `opwatch serve --no-worker`. They share one log."""
    with ExitStack() as cleanup:

        def start():
            replica = ServerProcess(database_url, tmp_path / "replicas.log", "--no-worker")
            cleanup.callback(replica.kill)
            headers = {"Authorization": f"Bearer {token}"}
            http = httpx.Client(base_url=replica.url, headers=headers, timeout=60)
            replica.api = Api(cleanup.enter_context(http), replica.wait_for_analysis)
            return replica

        yield start
