"""Many apps with a few lines each. Each sender is a node to Sandscope, and makes one request to a peer."""

import asyncio
import itertools
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from telemetry.node.link import Link
from telemetry.node.shipping.entries import APP, SHIP, Entry, Shipment
from tests.benchmarks import corpus
from tests.benchmarks.log_store.systems import SENDERS, encode_lines

LINES_EACH = 10


def rounds(apps, count, seed):
    lines = corpus.lines(apps * LINES_EACH * count, seed, seconds=count)
    return [
        {f"small-{app}": list(itertools.islice(lines, LINES_EACH)) for app in range(apps)}
        for _ in range(count)
    ]


def to_peer(peer, shipments):
    """The first round makes the streams, and is not timed. Returns seconds, and CPU seconds."""
    first, *bodies = map(peer.body_for_many, shipments)
    peer.send(None, first)
    cpu, start = peer.cpu_seconds(), time.perf_counter()
    with ThreadPoolExecutor(SENDERS) as pool:
        list(pool.map(lambda body: peer.send(None, body), bodies))
    return time.perf_counter() - start, peer.cpu_seconds() - cpu


def to_sandscope(ours, shipments):
    core, project = ours.stack.core, ours.member.project["id"]
    nodes = [
        core.post("/core/v1/sandbox/nodes", json={"name": f"sender-{n}"}).raise_for_status().json()
        for n in range(SENDERS)
    ]
    sources = {}
    for app in shipments[0]:
        sources[app] = APP + ours.make_app(app)["id"]
        for node in nodes:
            instance = {"address": "127.0.0.1:9", "node_id": node["id"]}
            core.post(f"/core/v1/projects/{project}/apps/{app}/instances", json=instance).raise_for_status()
    offsets = itertools.count(1)
    first, *rest = [
        [
            Entry(source=sources[app], offset=next(offsets), lines=encode_lines(lines))
            for app, lines in by_app.items()
        ]
        for by_app in shipments
    ]

    async def ship(link, shares):
        spool = uuid.uuid4()
        for entries in shares:
            assert await link.call(SHIP, Shipment(spool, entries), list[str], timeout=120) == []

    async def timed():
        links = [Link(ours.stack.url, node["key"]) for node in nodes]
        running = [asyncio.create_task(link.run()) for link in links]
        for link in links:
            await link.connected.wait()
        await ship(links[0], [first])
        cpu, start = ours.cpu_seconds(), time.perf_counter()
        await asyncio.gather(*(ship(link, rest[sender::SENDERS]) for sender, link in enumerate(links)))
        spent = time.perf_counter() - start, ours.cpu_seconds() - cpu
        for task in running:
            task.cancel()
        return spent

    spent = asyncio.run(timed())
    stored = ours.call("GET", "/v1/apps/small-0/logs", kind="output,request", limit=100_000).count(b"\n")
    assert stored == len(shipments) * LINES_EACH
    return spent
