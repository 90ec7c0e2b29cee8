"""What `opwatch serve` says when it cannot start."""

import socket
import sqlite3
from contextlib import closing

import pytest

from opwatch.errors import OpwatchError
from opwatch.store.schema import open_database
from support.processes import run


def refusal(url):
    with pytest.raises(OpwatchError) as raised:
        open_database(url)
    assert "hunter2" not in str(raised.value)
    return str(raised.value)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run("opwatch", "serve", "--port", port, check=False)
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: cannot listen on 127.0.0.1:{port}: Address already in")


@pytest.mark.slow
def test_a_file_that_is_not_a_database_is_named_and_left_alone(tmp_path):
    path, text = tmp_path / "results.csv", "name,value,unit\n" * 100
    path.write_text(text)
    env = {"OPWATCH_DATABASE_URL": f"sqlite:///{path}"}
    done = run("opwatch", "serve", "--port", 0, env=env, check=False)
    assert done.returncode == 2
    assert done.stderr.startswith("error: the database is not available: file is not a database")
    assert str(path) in done.stderr
    assert path.read_text() == text


def test_an_unreachable_database_is_named_without_its_password():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{not_listening.getsockname()[1]}/opwatch"
        said = refusal(f"postgresql://ops:hunter2@{place}?password=hunter2")
    assert "Connection refused" in said
    assert f"postgresql://ops:***@{place}" in said


def test_a_misspelt_name_or_option_is_named(postgres):
    assert 'database "opwtach" does not exist' in refusal(postgres.url("opwtach"))
    assert 'option "sslmod"' in refusal(postgres.url("postgres") + "?sslmod=disable")


@pytest.mark.parametrize(
    "url", ["postgress://a:hunter2@b/c", "postgresql//a:hunter2@b/c", "opwatch.db", "sqlite://"]
)
def test_a_misspelt_url_gets_the_forms_that_work(url):
    assert refusal(url).startswith("a database URL is sqlite:///PATH or")


def test_another_programs_database_is_left_alone(tmp_path):
    path = tmp_path / "other.db"
    with closing(sqlite3.connect(path)) as other:
        other.execute("CREATE TABLE projects (title)")
    assert "holds another program's tables (projects)" in refusal(f"sqlite:///{path}")
