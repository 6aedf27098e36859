"""How soon `glac` answers, and how fast it pushes and prints lines."""

import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from tests.support.stack import Stack

GLAC = Path(sys.executable).with_name("glac")
WORDS = ["handled", "request", "cache", "miss", "user", "retrying", "upstream", "tool", "finished", "naïve"]


def timed(arguments, env, times, lines=None):
    """The median wall time, and the mean CPU time of the command alone, in milliseconds."""
    spans, before = [], resource.getrusage(resource.RUSAGE_CHILDREN)
    for _ in range(times):
        with tempfile.TemporaryFile() as printed:
            began = time.perf_counter()
            subprocess.run([GLAC, *arguments], env=env, check=True, stdout=printed)
            spans.append(time.perf_counter() - began)
            printed.seek(0)
            assert lines in (None, printed.read().count(b"\n"))
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    return f"{statistics.median(spans) * 1000:.0f} ms, with {cpu / times * 1000:.0f} ms of its own CPU"


@click.command()
@click.option("--lines", "count", default=100_000, show_default=True)
def main(count):
    chance = random.Random(1)
    with tempfile.TemporaryDirectory() as folder, Stack(folder, "--discover", "off") as stack:
        member, file = stack.member(), Path(folder) / "app.log"
        env = stack.env | {"GLAC_URL": stack.url, "GLAC_API_KEY": member.secret}
        member.post("/v1/apps", json={"name": "api"}).raise_for_status()
        texts = (
            f"{' '.join(chance.choices(WORDS, k=10))} {chance.getrandbits(64):x}\n" for _ in range(count)
        )
        file.write_text("".join(texts))

        pushed = timed(["cube", "push", "api", file, "--instance", "a"], env, 1)
        print(f"glac --help: {timed(['--help'], env, 11)} (target: under 150 ms)")
        print(f"glac cube push, {count:,} lines: {pushed}")
        for options in ([], ["--json"]):
            took = timed(["cube", "logs", "api", "--limit", str(count), *options], env, 5, count)
            print(
                f"glac cube logs {' '.join(options)}, {count:,} lines: {took} (target: 100,000 in under 1 s)"
            )


if __name__ == "__main__":
    main()
