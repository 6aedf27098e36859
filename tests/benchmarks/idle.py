"""How soon `sandscope up` is ready, and what it costs while nothing happens."""

import tempfile
import time

import click
import psutil

from tests.support.stack import Stack


def cpu_seconds(stack):
    """Children that have ended, such as PostgreSQL's workers, are counted in their parents."""
    return {process: sum(process.cpu_times()[:4]) for process in family(stack)}


def family(stack):
    up = psutil.Process(stack.process.pid)
    return [up, *up.children(recursive=True)]


@click.command()
@click.option("--seconds", default=120, help="How long to watch it idle.")
def main(seconds):
    with tempfile.TemporaryDirectory() as folder:
        stack = Stack(folder, SANDSCOPE_SAMPLE_INTERVAL="", SANDSCOPE_ADMIN_PASSWORD="")
        for start, target in (("First", ""), ("Second", " (target: under 10 s)")):
            began = time.monotonic()
            with stack:
                print(f"{start} start: ready in {time.monotonic() - began:.1f} s{target}")
                if target:
                    watch(stack, seconds)


def watch(stack, seconds):
    # So that the log store's code is loaded too.
    member = stack.member()
    member.post("/v1/apps", json={"name": "api"})
    member.post("/v1/apps/api/logs", json={"message": "hello"})
    member.get("/v1/apps/api/logs")
    time.sleep(20)
    before = sum(cpu_seconds(stack).values())
    time.sleep(seconds)
    share = (sum(cpu_seconds(stack).values()) - before) / seconds
    memory = sum(process.memory_full_info().pss for process in family(stack))
    print(f"Idle: {memory / 10**6:.0f} MB PSS (target: under 600), {share:.1%} of a core (target: under 3%)")


if __name__ == "__main__":
    main()
