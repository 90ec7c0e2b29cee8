"""The container files without an engine: Compose reads them, and processes run their commands."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from support import needs, processes
from support.lab import Repo
from support.needs import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
WATCH_FILE = """
project = "demo"
repo = "repo"
settle = 0

[[bench]]
name = "copy"
command = "echo name,value,unit; echo copy,1,s"
"""


@pytest.fixture
def compose_config(tmp_path):
    """Runs `docker compose config` away from any .env of the checkout's."""
    compose = [shutil.which("docker"), "compose"]
    if not compose[0] or subprocess.run([*compose, "version"], capture_output=True).returncode:
        compose = [needs.conda_tool("docker-compose", "docker-compose") / "bin/docker-compose"]
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)

    def config(*options, **env):
        command = [*compose, *options, "config", "--format", "json"]
        env |= {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return config


def test_nothing_starts_without_a_password_and_agents_start_only_if_asked(compose_config):
    assert "POSTGRES_PASSWORD" in compose_config().stderr
    plain = json.loads(compose_config(POSTGRES_PASSWORD="p@ss/word").stdout)["services"]
    assert plain.keys() == {"postgres", "server", "worker"}
    assert [port["host_ip"] for service in plain.values() for port in service.get("ports", ())] == [
        "127.0.0.1"
    ]
    every = json.loads(compose_config("--profile", "*", POSTGRES_PASSWORD="p@ss/word").stdout)
    for agent in (every["services"][name] for name in ("cpu-agent", "gpu-agent")):
        assert agent["environment"]["OPWATCH_TOKEN"] == ""
        assert "p@ss/word" not in json.dumps(agent)
        assert "database" not in agent["networks"]


def test_neither_image_runs_as_root():
    _, _, *images = re.split(r"^FROM ", DOCKERFILE, flags=re.MULTILINE)
    assert [re.findall(r"^USER (.*)", image, re.MULTILINE) for image in images] == [["10001"]] * 2


def test_the_services_commands_work_together(compose_config, postgres, tmp_path):
    config = compose_config("--profile", "cpu", POSTGRES_PASSWORD="x", OPWATCH_PRIVATE="true")
    services, port = json.loads(config.stdout)["services"], str(processes.free_port())
    # What Docker's network and mounts would provide.
    stand_ins = {
        "postgresql://opwatch@postgres/opwatch": postgres.create_database(),
        "//server": "//127.0.0.1",
        "0.0.0.0": "127.0.0.1",
        ":8000": f":{port}",
        '"8000"': f'"{port}"',
        "/etc/opwatch": str(tmp_path),
        "/var/lib/opwatch-host": str(tmp_path),
    }

    def here(value):
        pattern = "|".join(map(re.escape, stand_ins))
        return json.loads(re.sub(pattern, lambda match: stand_ins[match[0]], json.dumps(value)))

    def is_healthy():
        check = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
        return processes.run(*here(check), check=False).returncode == 0

    server, worker, agent = (here(services[name]) for name in ("server", "worker", "cpu-agent"))
    assert agent["environment"]["OPWATCH_URL"] == f"http://127.0.0.1:{port}"
    Repo(tmp_path / "repo").commit()
    (tmp_path / "watch.toml").write_text(WATCH_FILE)
    assert not is_healthy()
    with ExitStack() as running:
        for service in (server, worker):
            program, *arguments = service["command"]
            env = os.environ | service["environment"]
            process = subprocess.Popen([processes.BIN / program, *arguments], env=env)
            running.enter_context(process)
            running.callback(process.terminate)
        created = processes.run("opwatch", "token", "create", "lab", env=server["environment"])
        token = created.stdout.strip()
        processes.wait_until(is_healthy, "the health check to pass")
        # It is idle only once the worker has analysed what it sent.
        env = agent["environment"] | {"OPWATCH_TOKEN": token}
        processes.run(*agent["command"], "--until-idle", env=env)
        series = f"http://127.0.0.1:{port}/api/v1/projects/demo/series?name=copy"
        assert httpx.get(series).status_code == 401
        assert httpx.get(series, headers={"Authorization": f"Bearer {token}"}).json()["items"]
