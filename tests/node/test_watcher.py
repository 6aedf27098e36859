"""Which of a real engine's containers a node offers at its first start."""

import asyncio

from telemetry.node import host
from telemetry.node.docker import watcher


def offered(state_dir):
    async def first_listing():
        watching = watcher.Watcher(state_dir, "all")
        task = asyncio.create_task(watching.run())
        await asyncio.wait_for(watching.listed.wait(), 60)
        task.cancel()
        return {id for id, container in watching.containers.items() if container.eligible}

    return asyncio.run(first_listing())


def test_a_node_ignores_the_container_that_it_runs_in(containers, tmp_path, monkeypatch):
    own, other = containers.run("sleep 600"), containers.run("sleep 600")
    (tmp_path / "mountinfo").write_bytes(own.exec_run("cat /proc/self/mountinfo").output)
    monkeypatch.setattr(host, "PROC_SELF", tmp_path)
    assert offered(tmp_path) & {own.id, other.id} == {other.id}


def test_what_stopped_long_ago_is_left_alone(containers, tmp_path, monkeypatch):
    stopped, running = containers.run("true"), containers.run("sleep 600")
    stopped.wait()
    monkeypatch.setattr(watcher, "RECENT_SECONDS", 0)
    assert offered(tmp_path) & {stopped.id, running.id} == {running.id}
