"""From an acknowledged write to its followers.

uv run python -m tests.benchmarks.followers
"""

import asyncio
import json
import statistics
import tempfile
import time
from collections import defaultdict

import aiohttp
import click
import uvloop

from tests.benchmarks.otlp_lines import cpu_seconds
from tests.support.stack import Stack

TARGET_MS = 100


async def follow(http, app, ready, arrivals, expected):
    async with http.get(f"/v1/apps/{app}/logs", params={"follow": "true", "limit": expected}) as response:
        assert response.status == 200, await response.text()
        ready.release()
        pending = b""
        async for data in response.content.iter_any():
            now = time.perf_counter()
            *lines, pending = (pending + data).split(b"\n")
            arrivals += [(line, now) for line in lines]


async def measure(url, secret, apps, followers, rate, batch, seconds):
    writes = rate * seconds // batch // len(apps)
    ready, arrivals = asyncio.Semaphore(0), [[] for _ in range(followers)]
    sent, acknowledged = {}, {}

    async def write(app, name):
        body = "".join(json.dumps({"message": f"{name} {n} {'x' * 100}"}) + "\n" for n in range(batch))
        sent[name] = time.perf_counter()
        async with http.post(f"/v1/apps/{app}/logs", data=body) as response:
            assert response.status == 200, await response.text()
        acknowledged[name] = time.perf_counter()

    options = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout(sock_read=60)}
    async with (
        aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {secret}"}, **options) as http,
        asyncio.TaskGroup() as tasks,
    ):
        for number, seen in enumerate(arrivals):
            tasks.create_task(follow(http, apps[number % len(apps)], ready, seen, writes * batch))
            await ready.acquire()
        start = time.perf_counter() + 1
        for number in range(writes * len(apps)):
            await asyncio.sleep(start + number * batch / rate - time.perf_counter())
            tasks.create_task(write(apps[number % len(apps)], f"w{number}"))

    delays = defaultdict(list)
    for seen in arrivals:
        messages = [json.loads(line)["message"] for line, _ in seen]
        assert len(set(messages)) == len(messages) == writes * batch, "A follower missed or repeated a line."
        for message, (_, arrived) in zip(messages, seen, strict=True):
            delays["acknowledged"].append(max(arrived - acknowledged[message.split()[0]], 0))
            delays["sent"].append(arrived - sent[message.split()[0]])
    return delays


@click.command(help=__doc__)
@click.option("--followers", default=500, show_default=True)
@click.option("--apps", default=50, show_default=True)
@click.option("--rate", default=1000, show_default=True, help="Lines a second, in all.")
@click.option("--batch", default=20, show_default=True, help="Lines in each write.")
@click.option("--seconds", default=20, show_default=True)
def main(followers, apps, rate, batch, seconds):
    with tempfile.TemporaryDirectory() as folder, Stack(folder, "--discover", "off") as stack:
        member, names = stack.member(), [f"app-{number}" for number in range(apps)]
        for name in names:
            member.post("/v1/apps", json={"name": name}).raise_for_status()
        cpu = cpu_seconds(stack.child("web").pid)
        delays = uvloop.run(measure(stack.url, member.secret, names, followers, rate, batch, seconds))
        cpu = cpu_seconds(stack.child("web").pid) - cpu
    print(f"{followers} followers over {apps} apps, {rate} lines a second in writes of {batch}")
    for origin, values in delays.items():
        cuts = [cut * 1000 for cut in statistics.quantiles(values, n=100)]
        target = f" (target: under {TARGET_MS} ms)" if origin == "acknowledged" else ""
        print(f"From when a write was {origin}: median {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms{target}")
    print(f"The web process used {cpu:.1f} CPU seconds. Every follower got each line once.")


if __name__ == "__main__":
    main()
