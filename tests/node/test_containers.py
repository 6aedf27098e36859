"""A real node, watching real containers."""

import uuid

from core import projects, sessions
from core.audit import SYSTEM
from core.models import Allocation, Instance, Session
from tests.support.needs import eventually

MIB = 2**20
LIMIT = {"mem_limit": 32 * MIB, "memswap_limit": 32 * MIB}
HOG = "dd if=/dev/zero of=/dev/null bs=200M count=1"
# Waits for SIGUSR1, so that the test decides when the rest runs.
CUE = "trap 'cued=1' USR1; echo ready; until [ $cued ]; do sleep 0.1; done; "


def ready(container):
    eventually(lambda: b"ready" in container.logs())
    return container


def cue(container):
    ready(container).kill("USR1")


def test_discovery_and_readings(start_node, containers):
    earlier, stopped = containers.run("sleep 600"), containers.run("exit 4")
    stopped.wait()
    agent = start_node()
    assert agent.fresh().provider_ready and agent.node.diagnostic == ""
    ignored = containers.run("sleep 600", labels={"sandscope.ignore": "true"})
    labels = {"sandscope.app": "api", "sandscope.version": "v1", "sandscope.port": "8123"}
    replica = containers.run("sleep 600", labels=labels, network_mode="host")
    spinner = containers.run("while :; do :; done", nano_cpus=10**8, **LIMIT)

    assert agent.allocation(earlier).session.name == earlier.name
    agent.allocation(spinner, state="running")
    instance = eventually(Instance.objects.filter(native_id=replica.id).first)
    assert (instance.app.name, instance.version, instance.address) == ("api", "v1", "127.0.0.1:8123")
    assert not Allocation.objects.filter(native_id=ignored.id).exists()
    assert agent.evidence(stopped, state="cleanup_pending").exit_code == 4

    first, by_name, short, idle, *others = agent.read(
        spinner.id, spinner.name, spinner.id[:12], earlier.id, stopped.id, "f" * 64
    )
    assert (first.capacity_cores, first.memory_limit_bytes) == (0.1, 32 * MIB)
    assert 0 < first.memory_bytes <= first.peak_memory_bytes < 32 * MIB
    assert first.started_at_ns == by_name.started_at_ns == short.started_at_ns
    assert (idle.capacity_cores, idle.memory_limit_bytes) == (containers.client.info()["NCPU"], None)
    assert others == ["runtime_not_running"] * 2
    eventually(lambda: agent.read(spinner.id)[0].cpu_seconds > first.cpu_seconds + 0.05)
    eventually(lambda: agent.read(spinner.id)[0].throttled_seconds > 0)

    earlier.pause()
    agent.allocation(earlier, state="suspended")
    assert agent.read(earlier.id) == ["runtime_not_running"]
    earlier.unpause()
    agent.allocation(earlier, state="running")
    spinner.update(mem_limit=64 * MIB, memswap_limit=64 * MIB)
    eventually(lambda: getattr(agent.read(spinner.id)[0], "memory_limit_bytes", 0) == 64 * MIB)

    spinner.restart(timeout=0)
    again = agent.evidence(spinner, state="running", evidence__previous__exit_code=137)
    assert again.previous.throttled_periods > 0
    assert agent.read(spinner.id)[0].started_at_ns > first.started_at_ns
    spinner.remove(force=True)
    stopped.start()
    assert agent.evidence(stopped, state="cleanup_pending", evidence__previous__exit_code=4).end_witnessed


def test_how_each_container_ended(start_node, containers):
    agent = start_node()
    starved = containers.run(f"exec {HOG}", auto_remove=True, **LIMIT)
    failed = containers.run("exit 3", auto_remove=True)
    looping = containers.run("exit 2", restart_policy={"Name": "on-failure", "MaximumRetryCount": 2})
    stopped = ready(containers.run("trap 'exit 0' TERM; " + CUE))
    killed = containers.run("sleep 600")
    survivor = containers.run(f"{HOG}; sleep 600", **LIMIT)
    spiky = containers.run(CUE + "dd if=/dev/zero of=/dev/null bs=20M count=1; echo over; sleep 600")
    stopped.stop()
    killed.kill()

    end = agent.evidence(starved, state="released")
    assert (end.exit_code, end.oom_killed, end.kills, end.removed) == (137, True, [], True)
    assert end.oom_events and end.started_at <= end.finished_at
    end = agent.evidence(failed, state="released")
    assert (end.exit_code, end.oom_killed, end.end_witnessed) == (3, False, True)
    end = agent.evidence(stopped, state="cleanup_pending")
    assert (end.exit_code, [kill.signal for kill in end.kills], bool(end.stopped_at)) == (0, [15], True)
    end = agent.evidence(killed, state="cleanup_pending")
    assert (end.exit_code, end.oom_killed, end.kills[0].signal, end.stopped_at) == (137, False, 9, None)
    end = agent.evidence(looping, state="cleanup_pending", evidence__restart_count=2)
    assert (end.exit_code, end.previous.exit_code, end.previous.previous) == (2, 2, None)
    alive = agent.evidence(survivor, state="running", evidence__oom_events__gt=0)
    assert alive.finished_at is None and alive.memory_limit_bytes == 32 * MIB
    assert alive.peak_memory_bytes > 28 * MIB

    agent.allocation(spiky)
    cue(spiky)
    eventually(lambda: b"over" in spiky.logs())
    looked, sampled, after = (agent.read(spiky.id, sampling=each)[0] for each in (False, True, True))
    assert looked.peak_memory_bytes == sampled.peak_memory_bytes > 19 * MIB
    assert after.peak_memory_bytes < 10 * MIB


def test_an_end_survives_while_core_or_the_node_is_down(start_node, web, containers):
    agent = start_node()
    without_core, without_node = (
        containers.run(f"{CUE} exec {HOG}", auto_remove=True, **LIMIT) for _ in range(2)
    )
    lasting = containers.run("sleep 600")
    before = [agent.allocation(each).id for each in (without_core, without_node, lasting)]

    def gone(container):
        return not containers.client.containers.list(all=True, sparse=True, filters={"id": container.id})

    web.kill()
    try:
        cue(without_core)
        ledger = agent.file.parent / "state" / "containers.json"
        eventually(ledger.exists)
        eventually(lambda: gone(without_core) and '"oom_killed":true' in ledger.read_text())
        agent.kill()
        cue(without_node)
        never_seen = containers.run("exit 5", auto_remove=True)
        eventually(lambda: gone(without_node) and gone(never_seen))
    finally:
        web.start()
    agent.start()

    for container in (without_core, without_node):
        end = agent.evidence(container, state="released")
        assert (end.exit_code, end.oom_killed, end.memory_limit_bytes) == (137, True, 32 * MIB)
        assert end.peak_memory_bytes > 28 * MIB
    assert agent.evidence(never_seen, state="released").exit_code == 5
    assert agent.allocation(lasting, state="running").id == before[2]

    # With no memory of its own, a node still tells Core what is missing.
    assert agent.stop() == 0
    ledger.write_text("{")
    lasting.remove(force=True)
    agent.start()
    assert agent.evidence(lasting, state="released").finished_at is None


def test_labelled_mode_inherited_labels_and_registration(start_node, containers):
    project = projects.create_project("acme", actor=SYSTEM)
    agent = start_node("--discover", "labelled")
    plain = containers.run("sleep 600")
    label = "LABEL sandscope.project=acme sandscope.ignore=true"
    image = plain.commit(changes=label, pause=False)
    run = containers.client.containers.run
    try:
        heir = run(image.id, ["sleep", "600"], detach=True, network_mode="none")
        own_id = str(uuid.uuid4())
        labels = {"sandscope.session": own_id}
        labelled = run(image.id, ["sleep", "600"], detach=True, network_mode="none", labels=labels)
        containers.started += [heir, labelled]

        found = agent.allocation(labelled).session
        assert (str(found.id), found.project.name) == (own_id, "default")
        assert not Allocation.objects.filter(native_id__in=[plain.id, heir.id]).exists()

        session = sessions.create_session(project)
        sessions.register_allocation(
            session, provider_type="docker", native_id=plain.name, state="running", node=agent.node
        )
        assert agent.allocation(plain).session == session
        assert agent.read(labelled.id)[0].claimed_session == own_id

        sessions.delete_session(found, actor=SYSTEM)
        labelled.restart(timeout=0)
        plain.kill()
        assert agent.evidence(plain, state="running", evidence__exit_code=137).kills[0].signal == 9
        assert not Session.objects.filter(id=own_id).exists()
    finally:
        for container in containers.started:
            container.remove(force=True)
        image.remove()


def test_a_name_is_free_as_soon_as_its_container_is_removed(start_node, containers):
    agent, project = start_node(), projects.default_project()
    old = containers.run("sleep 600")
    earlier = agent.allocation(old)
    old.remove(force=True)
    registered = sessions.register_allocation(
        sessions.create_session(project),
        provider_type="docker",
        native_id=old.name,
        state="creating",
        node=agent.node,
    )
    assert agent.allocation(containers.run("sleep 600", name=old.name)).id == registered.id != earlier.id
