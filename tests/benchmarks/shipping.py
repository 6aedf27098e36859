"""The rate from a container's output to stored lines, and what `sandscope run` adds to a command.

`tests.benchmarks.node` measures what a node costs while it watches quiet containers."""

import statistics
import subprocess
import tempfile
import time

import click

from tests.support.engine import Containers
from tests.support.needs import eventually
from tests.support.stack import SANDSCOPE, Stack

TEXT = "level=info msg=handled path=/api/items/42 user=7 took=12ms cache=hit region=eu-west-1"


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def ship(stack, engine, count):
    member, node = stack.member(), stack.child("node")
    labels = {"sandscope.project": member.project["name"], "sandscope.app": "loud"}

    def stored():
        days = member.get("/v1/apps/loud/logs/usage").json().get("data", [])
        return sum(day["kept"]["lines"] for day in days) >= count

    before, began = cpu_seconds(node), time.perf_counter()
    engine.run(f"yes '{TEXT}' | head -n {count}", labels=labels)
    eventually(stored, 100)
    seconds, spent = time.perf_counter() - began, cpu_seconds(node) - before
    print(f"Container to store: {count:,} lines in {seconds:.2f} s, {count / seconds:,.0f} a second")
    print(
        f"The node: {spent / count * 1e6:.1f} µs a line, {node.memory_info().rss / 1e6:.0f} MB (target: 100)"
    )


def run_seconds(stack, *command):
    began = time.perf_counter()
    subprocess.run([SANDSCOPE, "run", *command], env=stack.env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


@click.command()
@click.option("--lines", "count", default=500_000, show_default=True)
def main(count):
    engine = Containers()
    with tempfile.TemporaryDirectory() as folder, Stack(folder, "--discover", "labelled") as stack:
        try:
            ship(stack, engine, count)
        finally:
            engine.remove_all()
        start = statistics.median(run_seconds(stack, "true") for _ in range(7))
        print(f"sandscope run -- true: {start * 1000:.0f} ms")
        seconds = run_seconds(stack, "sh", "-c", f"yes '{TEXT}' | head -n {count}")
        print(f"sandscope run: {count:,} lines stored in {seconds:.2f} s, {count / seconds:,.0f} a second")


if __name__ == "__main__":
    main()
