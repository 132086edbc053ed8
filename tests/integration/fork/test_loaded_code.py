"""Children run the code that was loaded, and a reload loads the code that is deployed."""

import shutil
import socket
import sys

import pytest

from ipc.reading import read_single_frame
from pool.core.installation import PACKAGE_ROOT
from pool.core.protocol import Load, decode_message, encode_message
from pool.process.spawn import build_python_command
from tests.support.harness import DRAINPOOL_EXECUTABLE
from tests.support.polling import wait_until

HAZARD = 'import sqlite3; connection = sqlite3.connect(":memory:")'
with_and_without_hazard = pytest.mark.parametrize("hazard", ["", HAZARD], ids=["forked", "imported_afresh"])


def write_version(harness, version, hazard="", directory="."):
    (harness.directory / directory / "tools").mkdir(parents=True, exist_ok=True)
    harness.write_file(f"{directory}/tools/__init__.py", f"VERSION = {version!r}")
    harness.write_file(f"{directory}/tools/lazy.py", "from .nested import VERSION")
    harness.write_file(f"{directory}/tools/nested.py", f"VERSION = {version!r}")
    source = f"""
    import tools
    {hazard}

    @app.task(retries=1)
    def job(run):
        from tools import lazy
        return [{version!r}, tools.VERSION, lazy.VERSION]
    """
    harness.write_app(source, f"{directory}/app.py")


def deploy_release(harness, version):
    (harness.directory / "next").symlink_to(version)
    (harness.directory / "next").rename(harness.directory / "current")


def write_releases(harness, hazard=""):
    for version in ("v1", "v2"):
        write_version(harness, version, hazard, version)
        shutil.copy(harness.directory / "markers.py", harness.directory / version)
        harness.write_file(f"{version}/version", version)
        harness.write_file(f"{version}/pool.toml", 'app = "app:app"')
    deploy_release(harness, "v1")
    return harness.directory / "current"


def get_versions(harness):
    return set(harness.client.submit("job", wait=True))


def kill_fork_server(pool):
    count = pool.log.count("the process that forks children ended")
    pool.wait_for_fork_server().kill()
    wait_until(lambda: pool.log.count("the process that forks children ended") > count)


@with_and_without_hazard
def test_edits_take_effect_only_at_a_successful_reload(harness, hazard):
    write_version(harness, "v1", hazard)
    pool = harness.start_pool()
    write_version(harness, "v2", hazard)
    assert get_versions(harness) == {"v1"}
    harness.write_app("half an edit")
    shutil.rmtree(harness.directory / "tools")
    assert "SyntaxError" in harness.run_cli("reload", code=2).stderr
    assert get_versions(harness) == {"v1"}
    (harness.directory / "app.py").unlink()
    kill_fork_server(pool)
    assert get_versions(harness) == {"v1"}
    write_version(harness, "v3", hazard)
    harness.run_cli("reload")
    assert get_versions(harness) == {"v3"}


def test_a_module_that_the_run_writes_is_imported_from_disk(harness):
    harness.write_file("solution.py", "VALUE = 0")
    harness.write_app("""
    @app.task(retries=1)
    def job(run):
        with open("solution.py", "w") as file:
            file.write(f"VALUE = {run.input}")
        import solution
        return solution.VALUE
    """)
    harness.start_pool()
    assert harness.client.submit("job", 12345, wait=True) == 12345


@pytest.mark.parametrize(
    ("target", "is_inside", "hazard"),
    [
        ("app.py", True, ""),
        ("app:app", True, HAZARD),
        ("pool.toml", True, ""),
        ("current/app.py", False, HAZARD),
        ("{current}/app.py", False, ""),
        ("{current}/pool.toml", False, ""),
    ],
)
def test_a_reload_follows_the_release_link(harness, target, is_inside, hazard):
    current = write_releases(harness, hazard)
    directory = current if is_inside else harness.directory
    pool = harness.start_pool(target=target.format(current=current), cwd=directory, env={"PWD": str(directory)})
    deploy_release(harness, "v2")
    kill_fork_server(pool)
    assert get_versions(harness) == {"v1"}
    harness.run_cli("reload")
    shutil.rmtree(harness.directory / "v1")
    assert get_versions(harness) == {"v2"}
    harness.run_cli("reload")
    assert get_versions(harness) == {"v2"}


def test_commands_and_servers_move_to_the_new_release(harness):
    current = write_releases(harness)
    for version in ("v1", "v2"):
        source = """
        argv = ["sh", "-c", "echo $(cat version) >> $MARKER_DIRECTORY/$DRAINPOOL_NAME; exec sleep 1000"]
        app.command("command", argv)
        app.server("server", argv)
        """
        harness.write_app(source, f"{version}/app.py")
    harness.start_pool(target=str(current / "app.py"), cwd=current)  # Like systemd, this leaves $PWD unset or stale.
    harness.wait_for_marker("command")
    deploy_release(harness, "v2")
    harness.run_cli("reload")
    assert [harness.wait_for_marker(name, 2) for name in ("command", "server")] == [["v1", "v2"]] * 2


@pytest.mark.parametrize("is_inside", [True, False])
def test_an_embedded_pool_follows_the_release_link(harness, is_inside):
    current = write_releases(harness)
    source = """
    from markers import block_until_released
    from pool import Pool

    with Pool("app:app"):
        block_until_released("host")
    """
    harness.write_file("v1/host.py", source)
    directory = current if is_inside else harness.directory
    argv = [sys.executable, "host.py" if is_inside else str(current / "host.py")]
    host = harness.start_process(argv, cwd=directory, env={"PWD": str(directory)})
    harness.wait_for_marker("host")
    deploy_release(harness, "v2")
    assert get_versions(harness) == {"v1"}
    harness.run_cli("reload")
    assert get_versions(harness) == {"v2"}
    harness.release_marker("host")
    assert host.wait_for_exit() == 0


def test_a_pool_refuses_to_load_under_an_upgraded_drainpool(harness):
    installation = harness.directory / "installation"
    for package in ("ipc", "pool"):
        shutil.copytree(f"{PACKAGE_ROOT}/{package}", installation / package)
    write_version(harness, "v1")
    pool = harness.start_process([DRAINPOOL_EXECUTABLE, "run", "app.py"], env={"PYTHONPATH": str(installation)})
    pool.wait_for_log("running app.py")
    added_file = harness.write_file("installation/pool/added.py", "")
    assert "stop the pool and start it again" in harness.run_cli("reload", code=2).stderr
    assert get_versions(harness) == {"v1"}
    kill_fork_server(pool)
    pool.wait_for_log("nothing can be started until the app loads again: drainpool itself has been upgraded")
    added_file.unlink()
    assert get_versions(harness) == {"v1"}


def test_the_fork_server_refuses_a_parent_that_passes_no_checksum(harness):
    """The arguments are those of version 0.1.1."""
    pipe, remote_pipe = socket.socketpair()
    with pipe, remote_pipe:
        command = build_python_command("pool.child.template", remote_pipe.fileno(), 0, 1, 2)
        process = harness.start_process(command, pass_fds=[remote_pipe.fileno()])
        pipe.sendall(encode_message(Load("app.py", str(harness.directory), [], True, 1234, 1024)))
        message_id, _, body = read_single_frame(pipe.fileno())
    assert (message_id, process.wait_for_exit()) == (1, 0)
    assert "stop the pool and start it again" in str(decode_message(message_id, body).to_exception())
