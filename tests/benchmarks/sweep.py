"""Times the worker's sweep of a large fleet. The nodes are simulated at the wire: each is a real
connection to Core that makes up its readings."""

import asyncio
import logging
import random
import threading
import time

import click

from telemetry.node import protocol
from telemetry.node.link import Link
from tests.benchmarks.fleet import add_sessions, stack_with_orm
from tests.support.needs import eventually

STARTED_NS = time.time_ns()


async def answer(read):
    now = time.time_ns()
    return [
        protocol.Reading(
            observed_at_ns=now,
            started_at_ns=STARTED_NS,
            cpu_seconds=(now - STARTED_NS) / 2e9 + random.random(),
            capacity_cores=2.0,
            memory_bytes=random.randrange(2**30),
            memory_limit_bytes=2**31,
            peak_memory_bytes=2**30,
        )
        for _ in read.targets
    ]


async def be_nodes(url, keys):
    # They would complain when the stack stops.
    logging.getLogger("telemetry.node.link").disabled = True
    links = [Link(url, key) for key in keys]
    for link in links:

        async def beat(link=link):
            while True:
                await link.call("heartbeat", protocol.Heartbeat(sent_at=time.time(), host=protocol.Host()))
                await asyncio.sleep(protocol.HEARTBEAT_SECONDS)

        link.on("read", answer, protocol.Read)
        link.on_connect(beat)
    await asyncio.gather(*(link.run() for link in links))


@click.command()
@click.option("--sessions", default=10_000)
@click.option("--nodes", default=20)
@click.option("--sweeps", default=3)
def main(sessions, nodes, sweeps):
    with stack_with_orm(SANDSCOPE_SAMPLE_INTERVAL="10") as stack:
        from telemetry.models import SessionFigures, Sweep

        path = "/core/v1/sandbox/nodes"
        made = [stack.core.post(path, json={"name": f"node-{number}"}).json() for number in range(nodes)]
        keys = [node["key"] for node in made]
        threading.Thread(target=asyncio.run, args=[be_nodes(stack.url, keys)], daemon=True).start()
        eventually(lambda: all(node["online"] for node in stack.core.get(path).json()["data"]))
        add_sessions(sessions, [node["id"] for node in made])

        seen, worker = [], stack.child("worker")
        for _ in range(sweeps):
            cpu = sum(worker.cpu_times()[:2])
            sweep = eventually(
                Sweep.objects.filter(sessions=sessions).exclude(started_at__in=seen).first, 120
            )
            seen.append(sweep.started_at)
            observed = SessionFigures.objects.filter(status="observed").count()
            print(
                f"Sweep of {sessions:,} sessions over {nodes} simulated nodes: {sweep.seconds:.2f} s "
                f"(target: under 5 s); {observed:,} observed; "
                f"worker CPU {sum(worker.cpu_times()[:2]) - cpu:.2f} s"
            )

        stack.child("beat").suspend()
        try:
            stack.core.put("/core/v1/prices/default", json={"usd_per_core_hour": 0.05})
            for path in ("sandbox/runtime-observations?limit=100", "cost", "waste?min_idle_seconds=0"):
                times = [stack.core.get(f"/core/v1/{path}").raise_for_status().elapsed for _ in range(9)]
                print(f"GET {path}: median {sorted(times)[4].total_seconds() * 1000:.0f} ms")
        finally:
            stack.child("beat").resume()


if __name__ == "__main__":
    main()
