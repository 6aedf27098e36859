"""A node's connection, through real processes."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta

import pytest
from django.utils import timezone

from core import live, nodes
from core.audit import SYSTEM
from core.models import Node
from telemetry.link import calls, presence
from telemetry.node import host, protocol
from telemetry.node.link import Link
from tests.node.rig import Agent, Program, Web
from tests.support.engine import Containers
from tests.support.needs import eventually, missing, program


def answers(agent):
    try:
        return agent.read(str(os.getpid()), provider="process")[0].memory_bytes > 0
    except calls.LinkError:
        return False


def test_a_node_without_docker_through_its_life(start_node, web, tmp_path):
    agent = start_node(DOCKER_HOST=f"unix://{tmp_path}/none.sock")
    node = agent.node
    assert (node.provider_ready, node.diagnostic, node.core_url) == (False, "docker_unavailable", web.url)
    assert node.machine_id == host.machine_id() and node.host["total_memory_bytes"] > 0
    assert agent.output.count("Docker does not answer") == 1
    assert agent.read("f" * 64) == agent.read("vm", provider="microsandbox") == ["source_not_configured"]
    assert answers(agent)
    with pytest.raises(calls.Refused, match="no method"):
        calls.ask(node, "dance", timeout=30)

    # What a restart of Redis does to its clients.
    live.redis().flushall()
    live.redis().client_kill_filter(_type="pubsub")
    live.redis().client_kill_filter(_type="normal")
    eventually(lambda: answers(agent))
    assert agent.fresh().generation == 1

    agent.process.send_signal(signal.SIGSTOP)
    never = nodes.create_node("never", actor=SYSTEM)[0]
    slow, absent = calls.ask_many([(node, None), (never, None)], "read", timeout=0.3)
    assert (type(slow), type(absent)) == (calls.TimedOut, calls.Unreachable)
    agent.process.send_signal(signal.SIGCONT)

    twin = Agent(tmp_path / "twin", web.url, node, agent.env["SANDSCOPE_NODE_KEY"], **agent.env).start()
    try:
        eventually(lambda: "Another node is connected with this key" in twin.output)
    finally:
        twin.kill()
    assert answers(agent) and agent.fresh().generation == 1

    nodes.remove_node(node, actor=SYSTEM)
    assert agent.process.wait(60) == 1
    assert "Core refused this node's key" in agent.output and not agent.fresh().online


async def test_a_node_that_comes_back_through_another_web_process(start_node, web, tmp_path):
    node, key = await live.in_database(nodes.create_node, "far", actor=SYSTEM)
    second = await asyncio.to_thread(Web(tmp_path).start)
    links, tasks = [Link(each.url, key, agent_id="same") for each in (web, second)], []
    try:
        for number, link in enumerate(links):
            link.on("which", lambda _, number=number: asyncio.sleep(0, number))
            tasks.append(asyncio.create_task(link.run()))
            await link.connected.wait()
            if number:
                while links[0].connected.is_set():
                    await asyncio.sleep(0.01)
                tasks[0].cancel()
            beat = protocol.Heartbeat(sent_at=time.time() + 900, host=protocol.Host())
            await link.call("heartbeat", beat)
            assert await asyncio.to_thread(calls.ask, node, "which", timeout=30) == number
        with pytest.raises(calls.Refused, match="cpu_utilization"):
            await link.call("heartbeat", {"sent_at": 1, "host": {"cpu_utilization": 7}})
        await live.in_database(node.refresh_from_db)
        assert node.online and node.generation == 2
        assert node.clock_skew_seconds == pytest.approx(900, abs=30)
        assert timezone.now() - node.last_seen_at < timedelta(seconds=30)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        second.kill()


def test_a_removed_node_is_cut_off_even_if_nobody_tells_its_connection(install):
    node, key = nodes.create_node("far", actor=SYSTEM)
    admitted = presence.admit(key, "agent", "connection")
    assert presence.current(admitted) == node
    Node.objects.filter(id=node.id).update(removed_at=timezone.now())
    for refused in (lambda: presence.current(admitted), lambda: presence.admit(key, "agent", "again")):
        with pytest.raises(presence.Dismissed):
            refused()


@pytest.mark.parametrize(
    "url, key, sentence",
    [("localhost:8000", "k", "Give the address"), ("http://127.0.0.1:1", " ", "Set SANDSCOPE_NODE_KEY")],
)
def test_a_wrong_command_gets_one_sentence(tmp_path, url, key, sentence):
    command = Program(tmp_path, "node", "--core", url, SANDSCOPE_NODE_KEY=key).start()
    assert command.process.wait(60) != 0
    assert sentence in command.output and "Traceback" not in command.output


def test_a_socket_that_may_not_be_read(tmp_path):
    script = """
import os, socket
from telemetry.node.docker import engine
listener = socket.socket(socket.AF_UNIX)
listener.bind("docker.sock")
os.chmod("docker.sock", 0)
for _ in range(2):  # The first try loads what an ordinary user might not be able to.
    try:
        engine.connect()
    except engine.DockerProblem as problem:
        said = f"{problem.diagnostic}: {problem}"
    if os.geteuid() == 0:
        os.seteuid(65534)
print(said)
"""
    env = os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/docker.sock"}
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env, text=True)
    assert said.startswith("docker_permission_denied: This user may not read") and "docker group" in said


def test_docker_starts_late_and_restarts(start_node, monkeypatch, request, tmp_path_factory):
    if os.geteuid():
        missing("root, to start a Docker engine")
    program("dockerd")
    folder = tmp_path_factory.mktemp("dk")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/docker.sock")
    agent = start_node()

    def start_engine():
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        engine = subprocess.Popen([request.config.rootpath / ".ci" / "dockerd", folder], **quiet)
        request.addfinalizer(lambda: (engine.terminate(), engine.wait(60)))
        eventually(lambda: agent.fresh().provider_ready)
        return engine

    assert not agent.node.provider_ready
    engine, containers = start_engine(), Containers()
    script = "trap 'exit 0' TERM; while :; do sleep 0.1; done"
    comes_back, stays_down = containers.run(script, restart_policy={"Name": "always"}), containers.run(script)
    session = agent.allocation(comes_back).session
    [before] = agent.read(comes_back.id)
    agent.allocation(stays_down)

    engine.terminate()
    engine.wait(60)
    eventually(lambda: agent.fresh().diagnostic == "docker_unavailable")
    assert agent.read(comes_back.id) == ["sample_unavailable"]
    start_engine()
    assert agent.allocation(comes_back, state="running").session == session
    eventually(lambda: getattr(agent.read(comes_back.id)[0], "started_at_ns", 0) > before.started_at_ns)
    assert agent.evidence(stays_down, state="cleanup_pending").finished_at
    containers.remove_all()
