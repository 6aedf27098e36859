"""The fault suite: `uv run python -m tests.operations.faults [FAULT…] [--soak MINUTES]`, as root."""

import errno
import os
import re
import signal
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click
import psutil
from redis import Redis

from tests.operations.cluster import Cluster
from tests.operations.load import Load
from tests.support.engine import Containers
from tests.support.needs import eventually

OUTAGE_SECONDS = 8
OUR_ROLES = ("web", "worker", "beat", "node")


@contextmanager
def down(name, number, cluster):
    cluster.held.add(name)
    cluster.signal(name, number)
    eventually(lambda: not cluster.parts[name].running)
    yield
    cluster.parts[name].started_at = 0
    cluster.held.remove(name)


@contextmanager
def flushed_redis(cluster):
    Redis.from_url(cluster.outside.redis_url).flushall()
    yield


@contextmanager
def cut_off_node(cluster):
    """Frozen, so its connection stays open and says nothing, until Core has given it up."""
    cluster.signal("node1", signal.SIGSTOP)
    eventually(lambda: "node1" not in cluster.online_nodes(), 90)
    yield
    cluster.signal("node1", signal.SIGCONT)


@contextmanager
def stopped_s3(cluster):
    with down("s3", signal.SIGKILL, cluster):
        member = cluster.member()
        write_a_sealed_blocks_worth(member)
        yield
    assert member.get("/v1/apps/bulk/logs", params={"tail": 1}).json()["message"]


@contextmanager
def full_disk(cluster):
    filler = cluster.disk / "filler"
    with filler.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(2**20))
        except OSError as error:
            assert error.errno == errno.ENOSPC
    yield
    filler.unlink()


def write_a_sealed_blocks_worth(member):
    member.post("/v1/apps", json={"name": "bulk"})
    for _ in range(5):
        body = "".join(f'{{"message": "{os.urandom(4000).hex()}"}}\n' for _ in range(1000))
        member.post("/v1/apps/bulk/logs", content=body).raise_for_status()


KILLED = ("web1", "worker1", "beat", "node1", "postgres", "redis")
FAULTS = {
    **{f"kill-{name}": partial(down, name, signal.SIGKILL) for name in KILLED},
    "restart-postgres": partial(down, "postgres", signal.SIGINT),
    "flush-redis": flushed_redis,
    "restart-redis": partial(down, "redis", signal.SIGTERM),
    "cut-off-node": cut_off_node,
    "stop-s3": stopped_s3,
    "fill-disk": full_disk,
}
# No sample of the first node's container can be taken during these.
BLINDING = {"kill-beat", "kill-node1", "kill-postgres", "kill-redis", "restart-postgres", "restart-redis"}


def inflict(name, load, seconds=OUTAGE_SECONDS):
    """Holds a fault for some seconds, lifts it, and accounts for everything sent so far."""
    with FAULTS[name](load.cluster):
        began = time.time()
        time.sleep(seconds)
        lifted = time.time()
    load.wait_until_all_flows()
    result = {"seconds": time.time() - lifted, "invented": 0}
    if name in BLINDING:
        # A sweep that was under way when the fault began may still have finished.
        result["invented"] = load.observed_samples(load.printers["node1"][0], int(began) + 3, int(lifted))
    surprises, load.surprises = load.surprises, []
    return result | load.account() | {"surprises": surprises}


def heap_bytes(process):
    """Its share of memory that no file backs. Its share of libraries changes with what else is running."""
    rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return int(re.search(r"Pss_Anon: +(\d+) kB", rollup)[1]) * 1024


def footprint(cluster):
    """MB of memory in our own processes, their open sockets, and PostgreSQL's connections."""
    ours = [psutil.Process(p.process.pid) for n, p in cluster.parts.items() if n.rstrip("123") in OUR_ROLES]
    ours += [child for process in ours for child in process.children()]
    connections = psutil.Process(cluster.parts["postgres"].process.pid).children()
    memory = sum(map(heap_bytes, ours)) // 10**6
    return memory, sum(len(process.net_connections("all")) for process in ours), len(connections)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(FAULTS)))
@click.option("--soak", type=int, default=0, help="Instead of faults, run this many minutes of load.")
def main(names, soak):
    containers, failed = Containers(), False
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        try:
            with Load(cluster, containers) as load:
                load.wait_until_all_flows()
                if soak:
                    print("| Minute | Memory, MB | Sockets | PostgreSQL processes |\n|---|---|---|---|")
                    for minute in range(1, soak + 1):
                        time.sleep(60)
                        print("|", " | ".join(map(str, (minute, *footprint(cluster)))), "|", flush=True)
                    print(dict(load.account()), load.surprises)
                    return
                print("| Fault | Lines sent so far | Lost | Doubled | Invented points | Seconds to recover |")
                print("|---|---|---|---|---|---|")
                for name in names or FAULTS:
                    got = inflict(name, load)
                    print(f"| {name} | {got['sent']:,} | {got['lost']} | {got['doubled']} |", end=" ")
                    print(f"{got['invented']} | {got['seconds']:.1f} |", *set(got["surprises"]), flush=True)
                    failed |= any(got[key] for key in ("lost", "doubled", "invented", "surprises"))
        except Exception:
            print(cluster.output)
            raise
        finally:
            containers.remove_all()
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
