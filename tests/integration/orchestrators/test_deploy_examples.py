"""The files in examples/deploy. Neither Docker nor Kubernetes runs here, so the tests run the files' commands."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.http import TOKEN
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until

DEPLOY_DIRECTORY = REPOSITORY_ROOT / "examples/deploy"
CRAWLERS = ["crawler", "crawler-1", "crawler-2", "crawler-3"]


def make_local_command(command):
    return [
        re.sub(r"^[\d.]+:8080$", "127.0.0.1:0", DRAINPOOL_EXECUTABLE if argument == "drainpool" else argument)
        for argument in command
    ]


def read_unit_file():
    return (
        (DEPLOY_DIRECTORY / "drainpool.service")
        .read_text()
        .replace("/opt/agents/.venv/bin/drainpool", DRAINPOOL_EXECUTABLE)
    )


def read_dockerfile_arguments(instruction):
    return re.findall(rf"^{instruction} (.*)", (DEPLOY_DIRECTORY / "Dockerfile").read_text(), re.MULTILINE)


def read_pod_spec():
    deployment, *_ = yaml.safe_load_all((DEPLOY_DIRECTORY / "kubernetes.yaml").read_text())
    return deployment["spec"]["template"]["spec"]


def assert_each_page_once(harness):
    for name in CRAWLERS:
        assert harness.get_history_entries(name) == [{"page": page} for page in range(harness.client.state(name))]


def test_systemd_accepts_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    (unit := tmp_path / "drainpool.service").write_text(read_unit_file())
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0 and unit.name not in result.stdout + result.stderr, result.stdout + result.stderr


def test_the_units_commands_start_reload_and_stop(harness, systemd):
    shutil.copy(DEPLOY_DIRECTORY / "app.py", harness.directory)
    unit = dict(re.findall(r"^(\w+)=(.*)", read_unit_file(), re.MULTILINE))
    argv = make_local_command(shlex.split(unit["ExecStart"]))
    assert argv[argv.index("--grace") + 1] == unit["TimeoutStopSec"]
    pool = harness.start_process(argv, env=systemd.env)
    systemd.wait_for_message("READY")
    wait_until(lambda: all(map(harness.client.state, CRAWLERS)))
    assert harness.start_process(shlex.split(unit["ExecReload"])).wait_for_exit() == 0
    assert systemd.terminate_and_wait(pool) == 0
    assert systemd.read_states() == ["READY", "RELOADING", "READY", "STOPPING"]
    assert_each_page_once(harness)


def test_the_images_command_serves_and_drains(harness, connect_api):
    for line in read_dockerfile_arguments("COPY"):
        assert all((REPOSITORY_ROOT / source).exists() for source in line.split()[:-1]), line
    shutil.copy(DEPLOY_DIRECTORY / "app.py", harness.directory)
    command = [
        argument
        for line in read_dockerfile_arguments("ENTRYPOINT") + read_dockerfile_arguments("CMD")
        for argument in json.loads(line)
    ]
    api = connect_api(harness.start_process(make_local_command(command), env={"DRAINPOOL_TOKEN": TOKEN}))
    api.wait_for_state("running")
    assert api.post("/tasks/count_words?wait", json="three short words").json()["result"] == 3
    assert api.pool.terminate_and_wait() == 0


def test_the_deployment_rolls_over_with_no_page_lost_or_repeated(postgres_harness, connect_api):
    shutil.copy(DEPLOY_DIRECTORY / "app.py", postgres_harness.directory)
    (container,) = (spec := read_pod_spec())["containers"]
    assert float(container["args"][container["args"].index("--grace") + 1]) < spec["terminationGracePeriodSeconds"]
    search_path = f"{Path(DRAINPOOL_EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}"

    def make_pod_env(name):
        env = {"POD_NAME": name, "DRAINPOOL_STORE": postgres_harness.store, "DRAINPOOL_TOKEN": TOKEN}
        assert env.keys() == {variable["name"] for variable in container["env"]}
        return {**env, "PATH": search_path}

    def start_pod(name):
        arguments = [argument.replace("$(POD_NAME)", name) for argument in container["args"]]
        command = make_local_command([*json.loads(read_dockerfile_arguments("ENTRYPOINT")[0]), *arguments])
        api = connect_api(postgres_harness.start_process(command, env=make_pod_env(name)))
        for probe in ("livenessProbe", "readinessProbe"):
            wait_until(lambda probe=probe: api.get(container[probe]["httpGet"]["path"]).status_code == 200, probe)
        return api

    def get_crawler_hosts():
        return {postgres_harness.get_run_status(name)["host"] for name in CRAWLERS}

    old_api = start_pod("agents-old")
    wait_until(lambda: get_crawler_hosts() == {"agents-old"} and all(map(postgres_harness.client.state, CRAWLERS)))
    new_api = start_pod("agents-new")
    pre_stop_process = postgres_harness.start_process(
        container["lifecycle"]["preStop"]["exec"]["command"], env=make_pod_env("agents-old")
    )
    assert (
        old_api.wait_for_state("draining").status_code
        == old_api.post("/tasks/count_words", json="a").status_code
        == 503
    )
    wait_until(lambda: get_crawler_hosts() == {"agents-new"})
    assert new_api.post("/tasks/count_words?wait&id=job", json="a b").json()["result"] == 2
    assert '"result":2' in old_api.get("/runs/job/events").text
    assert pre_stop_process.wait_for_exit() == 0
    assert old_api.pool.terminate_and_wait() == 0

    wait_until(lambda: new_api.get_metrics().get("drainpool_children running") == 4, "four streams in the metrics")
    wait_until(lambda: all(postgres_harness.get_run_status(name)["pid"] for name in CRAWLERS))
    assert new_api.get("/lifecycle/pre-stop").json() == {"active": 4, "pending": []}
    assert new_api.pool.terminate_and_wait() == 0
    assert_each_page_once(postgres_harness)
