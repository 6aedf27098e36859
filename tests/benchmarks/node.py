"""What a node costs while it watches real containers, and a page of their observations beside
`docker stats --no-stream`. Give it an engine with no other containers, at DOCKER_HOST."""

import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import click

from tests.support.engine import Containers
from tests.support.needs import eventually
from tests.support.stack import Stack

# Each prints a line every ten seconds, so that log shipping is part of the cost.
SCRIPT = "while :; do echo still working; sleep 10; done"
PAGE = 100


def median_seconds(work, times):
    spans = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        spans.append(time.perf_counter() - began)
    return statistics.median(spans)


def measure(stack, names, seconds):
    size = min(len(names), PAGE)

    def observed():
        page = stack.core.get("/core/v1/sandbox/runtime-observations", params={"limit": size}).json()
        return sum(row["observation"]["status"] == "observed" for row in page["data"]) == size

    def page():
        assert observed()

    eventually(observed)
    # Lets it finish taking the containers' earlier lines.
    time.sleep(5)
    node = stack.child("node")
    began, before = time.monotonic(), sum(node.cpu_times()[:2])
    time.sleep(seconds)
    share = (sum(node.cpu_times()[:2]) - before) / (time.monotonic() - began)
    memory = node.memory_full_info()
    print(f"Node, {len(names)} containers, {seconds} s: {share:.2%} of a core (target: under 1%)")
    print(f"Node memory: {memory.rss / 1e6:.0f} MB RSS, {memory.pss / 1e6:.0f} MB PSS (target: under 100)")

    ours = median_seconds(page, 21)
    command = ["docker", "stats", "--no-stream", *names[:size]]
    theirs = median_seconds(lambda: subprocess.run(command, check=True, capture_output=True), 3)
    print(f"A page of {size} live observations: {ours * 1000:.1f} ms; docker stats: {theirs * 1000:.0f} ms")
    print(f"{theirs / ours:.0f} times faster (target: 20)")


@click.command()
@click.option("--containers", "count", default=100, show_default=True)
@click.option("--seconds", default=30, show_default=True, help="How long the node's CPU time is measured.")
def main(count, seconds):
    engine = Containers()
    with ThreadPoolExecutor(4) as threads, tempfile.TemporaryDirectory() as folder:
        try:
            limits = {"nano_cpus": 5 * 10**8, "mem_limit": "64m"}
            names = list(threads.map(lambda _: engine.run(SCRIPT, **limits).name, range(count)))
            with Stack(folder, SANDSCOPE_SAMPLE_INTERVAL="30") as stack:
                measure(stack, names, seconds)
        finally:
            list(threads.map(lambda container: container.remove(force=True), engine.started))


if __name__ == "__main__":
    main()
