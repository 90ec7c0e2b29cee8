"""Fixtures for every folder: databases of both kinds, the API on them, and real servers."""

import gc
import os
import shutil
from contextlib import ExitStack, closing

import httpx
import hypothesis
import pytest
from fastapi.testclient import TestClient

from opwatch.services.access import tokens
from opwatch.settings import Settings
from opwatch.store.schema import open_database
from support import cpu_targets
from support.api import Api
from support.apps import InProcessApi, quick_app, quick_database, share_compiled_statements
from support.forking import forked_programs
from support.postgres import Postgres
from support.processes import ServerProcess

hypothesis.settings.register_profile(
    "opwatch",
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("opwatch")


# Each of these takes seconds to start: another database, a server's process, or a browser.
_SLOW_FIXTURES = {"postgres", "durable_postgres", "server", "start_replica", "browser"}
# The second database, and the kernels' other instruction sets.
_SLOW_PARAMETERS = {"postgresql", "backup postgresql", *cpu_targets.OTHERS}
# Each has a test or a fixture that takes half a minute or more.
_LONGEST_FILES = {
    *("test_one_truth.py", "test_browser.py", "test_two_sheriffs.py", "test_fuzzing.py"),
    *("test_agent_on_arm.py", "test_worker.py"),
}


def pytest_itemcollected(item):
    """Mark the tests that are slow because of what they use."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else []
    words = {value for value in parameters if isinstance(value, str)}
    if _SLOW_FIXTURES.intersection(item.fixturenames) or words & _SLOW_PARAMETERS:
        item.add_marker(pytest.mark.slow)


def pytest_collection_modifyitems(items):
    """The longest go first, so that no worker begins one while the others run out of work."""
    items.sort(key=lambda item: item.path.name not in _LONGEST_FILES)


def pytest_configure():
    gc.freeze()
    gc.set_threshold(100_000)  # The server's own pace.
    share_compiled_statements()


def pytest_collection_finish():
    """What has been imported by now stays, so spare the garbage collector from walking it."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def kernel_cache(pytestconfig, tmp_path_factory):
    """Compiled kernels, kept for every worker and for later runs. `--cache-clear` empties it.

    A kernel's file is named by a hash of its source, headers, compiler and flags, and appears
    whole, so an entry is never stale.
    """
    cache = getattr(pytestconfig, "cache", None)
    return cache.mkdir("kernels") if cache else tmp_path_factory.mktemp("kernels")


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_user(tmp_path_factory, kernel_cache):
    """No test sees the user's settings, database, spool or caches."""
    home = tmp_path_factory.mktemp("home")
    (home / "agent").mkdir()
    (home / "agent/kernels").symlink_to(kernel_cache)
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("OPWATCH_") and not name.startswith(
                ("OPWATCH_TEST", "OPWATCH_SAMPLE")
            ):
                patch.delenv(name)
        # Without bytecode, each of the many processes that tests start would compile afresh.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        # Each would also start BLAS threads, which spin on the cores that other tests need.
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        # No test uses TLS, and each HTTP client would load every certificate.
        patch.delenv("SSL_CERT_FILE", raising=False)
        patch.setenv("SSL_CERT_DIR", str(tmp_path_factory.mktemp("certificates")))
        patch.setenv("POCL_CACHE_DIR", str(kernel_cache / "pocl"))
        patch.setenv("PYOPENCL_NO_CACHE", "1")
        patch.setenv("OPWATCH_AGENT_HOME", str(home / "agent"))
        patch.setenv("OPWATCH_HOST_LOCK", str(home / "host.lock"))
        patch.setenv("OPWATCH_DATABASE_URL", f"sqlite:///{home}/opwatch.db")
        with forked_programs():
            yield


@pytest.fixture
def no_forks(monkeypatch):
    """The programs that this test starts import their modules themselves."""
    monkeypatch.setenv("OPWATCH_TEST_NO_FORKS", "1")


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def _postgres_template(postgres):
    url = postgres.create_database()
    open_database(url).close()
    return url.rpartition("/")[2]


@pytest.fixture(scope="session")
def _sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "opwatch.db"
    open_database(f"sqlite:///{path}").close()
    return path


@pytest.fixture
def new_database_url(request, tmp_path_factory):
    """Makes empty databases, of the kind "sqlite" or "postgresql", that have the schema."""
    with ExitStack() as cleanup:

        def make(kind):
            if kind == "sqlite":
                path = tmp_path_factory.mktemp("database") / "opwatch.db"
                shutil.copy(request.getfixturevalue("_sqlite_template"), path)
                return f"sqlite:///{path}"
            server = request.getfixturevalue("postgres")
            url = server.create_database(request.getfixturevalue("_postgres_template"))
            cleanup.callback(server.drop_database, url)
            return url

        yield make


def pytest_generate_tests(metafunc):
    """A test that uses a database runs on both kinds, unless it is marked `only_on(KIND)`."""
    if "database_kind" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only_on")
        metafunc.parametrize("database_kind", only.args if only else ["sqlite", "postgresql"])


@pytest.fixture
def database_url(database_kind, new_database_url):
    return new_database_url(database_kind)


@pytest.fixture
def database(database_url):
    with closing(quick_database(database_url)) as opened:
        yield opened


@pytest.fixture
def token(database):
    """An admin's."""
    with database.write() as db:
        return tokens.create(db, "tester", "admin")


@pytest.fixture
def open_api(new_database_url):
    """Makes an in-process server on a database's URL, with the given settings."""
    with ExitStack() as cleanup:

        def make(url, token=None, **settings):
            database = cleanup.enter_context(closing(quick_database(url)))
            if token is None:
                with database.write() as db:
                    token = tokens.create(db, "tester", "admin")
            app = quick_app(Settings(database_url=url, **settings), database)
            http = TestClient(app, headers={"Authorization": f"Bearer {token}"})
            return InProcessApi(cleanup.enter_context(http))

        yield make


@pytest.fixture
def api(open_api, database_url, token):
    return open_api(database_url, token)


@pytest.fixture
def server(database_url, token, tmp_path):
    """A real `opwatch serve` with its worker. `api` speaks to it, and `agent_env` points at it."""
    process = ServerProcess(database_url, tmp_path / "server.log")
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=process.url, headers=headers, timeout=60) as http:
        process.api = Api(http, process.wait_for_analysis)
        process.agent_env = {
            "OPWATCH_URL": process.url,
            "OPWATCH_TOKEN": token,
            "OPWATCH_AGENT_HOME": str(tmp_path / "agent"),
        }
        yield process
    process.stop()
