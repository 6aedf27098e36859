"""Starting again after a power cut or a container's restart, and backing up."""

import subprocess

import pytest

from core.home import Home
from core.stack import children, servers
from core.stack.roles import sandscope
from tests.support.stack import Stack


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return Home(tmp_path_factory.mktemp("recovery") / "data")


@pytest.fixture
def server(home):
    running = servers.postgres(home, fsync="off")
    try:
        children.start_all([running])
        yield running
    finally:
        children.stop_all([running])


def locks(home):
    return [home.path / "postgres/postmaster.pid", home.sockets / ".s.PGSQL.5432.lock"]


@pytest.mark.parametrize("left", ["{pid}\n", ""], ids=["a pid that is in use again", "empty"])
def test_it_starts_despite_old_lock_files(home, server, left):
    children.stop_all([server])
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        for lock in locks(home):
            lock.write_text(left.format(pid=stranger.pid))
        again = servers.postgres(home, fsync="off")
        try:
            children.start_all([again])
            assert [int(lock.read_text().split()[0]) for lock in locks(home)] == [again.process.pid] * 2
        finally:
            children.stop_all([again])


def test_a_running_server_keeps_its_lock_files(home, server):
    servers.postgres(home)
    assert [int(lock.read_text().split()[0]) for lock in locks(home)] == [server.process.pid] * 2


def test_a_backup_names_the_folder_that_it_cannot_write_to(tmp_path):
    command = sandscope("backup", tmp_path / "missing/backup.tar")
    refused = subprocess.run(command, env=Stack(tmp_path).env, capture_output=True, text=True)
    assert refused.stderr == f"Error: Cannot write to {tmp_path / 'missing'}: choose another folder.\n"
