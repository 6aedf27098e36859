"""The gateway beside nginx with its access log on: one worker each, 1 KiB bodies, keep-alive.

The whole stack runs, so the figures include the cost of storing and counting every request line.
It needs `nginx` and `wrk` on PATH.
"""

import json
import re
import statistics
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click
import httpx
import psutil

from tests.support.needs import eventually, free_port
from tests.support.stack import Stack

MIN_SHARE_OF_NGINX = 0.25
MAX_ADDED_MS = 1.0
MILLISECONDS = {"us": 0.001, "ms": 1, "s": 1000}


@contextmanager
def nginx(folder, name, settings, location):
    port = free_port()
    temporary = " ".join(
        f"{kind}_temp_path {folder}/temporary;"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = folder / f"{name}.conf"
    config.write_text(f"""
        daemon off; master_process off; pid {folder}/{name}.pid; error_log stderr;
        events {{ worker_connections 4096; }}
        http {{
            {temporary} keepalive_requests 1000000000; {settings}
            server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}
        }}
    """)
    process = subprocess.Popen(["nginx", "-e", "stderr", "-c", config])
    try:
        eventually(lambda: answers(port, "any"))
        yield port, psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()


def answers(port, host):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}", headers={"Host": host}).status_code == 200


def load(port, host, connections, seconds, processes=()):
    """Requests made, requests a second, the median in ms, and the proxies' CPU for each request in us."""

    def cpu():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before = cpu()
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--latency", "-H", f"Host: {host}"]
    report = subprocess.check_output([*command, f"http://127.0.0.1:{port}/orders/42"], text=True)
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    count = int(re.search(r"(\d+) requests in", report)[1])
    median, unit = re.search(r"50%\s+([\d.]+)(\w+)", report).groups()
    rate = float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])
    return count, rate, float(median) * MILLISECONDS[unit], (cpu() - before) / count * 1e6


@click.command(help=__doc__)
@click.option("--seconds", default=3, show_default=True, help="The length of each run.")
@click.option("--rounds", default=3, show_default=True, help="Each figure is the median of this many runs.")
@click.option("--sample-rate", default=0.0, show_default=True, help="The share of requests that is traced.")
def main(seconds, rounds, sample_rate):
    with ExitStack() as running:
        folder, edge_port = Path(running.enter_context(tempfile.TemporaryDirectory())), free_port()
        origin, _ = running.enter_context(
            nginx(folder, "origin", "access_log off;", f'return 200 "{"x" * 1024}";')
        )
        upstream = (
            f"upstream origin {{ server 127.0.0.1:{origin}; keepalive 128; keepalive_requests 1000000000; }}"
        )
        passing = 'proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection "";'
        peer_port, peer = running.enter_context(
            nginx(folder, "peer", f"access_log {folder}/access.log; {upstream}", passing)
        )
        options = ["--discover", "off", "--gateway-port", str(edge_port)]
        stack = running.enter_context(Stack(folder, *options, SANDSCOPE_SAMPLE_INTERVAL="30"))

        member = stack.member()
        host, project = f"api.{member.project['name']}.localhost", member.project["id"]
        member.post("/v1/apps", json={"name": "api"})
        member.patch("/v1/apps/api", json={"traces": {"sample_rate": sample_rate}})
        stack.core.post(
            f"/core/v1/projects/{project}/apps/api/instances", json={"address": f"127.0.0.1:{origin}"}
        )
        eventually(lambda: answers(edge_port, host))
        [route] = json.loads((folder / "data/edge/table.json").read_text())["routes"]
        machine_port = int(route["machines"][0]["address"].rpartition(":")[2])
        node, edge = stack.child("node"), stack.child("edge")
        ways = {
            "no proxy": (origin, []),
            "nginx": (peer_port, [peer]),
            "one hop": (machine_port, [node]),
            "both hops": (edge_port, [edge, node]),
        }

        def counted():
            points = member.get("/v1/apps/api/metrics?from=10m").json()["points"]
            return sum(sum(point["requests"].values()) for point in points)

        sent, runs = 0, {name: [] for name in ways}
        for _ in range(rounds):
            for name, (port, processes) in ways.items():
                many, rate, _, cpu = load(port, host, 64, seconds, processes)
                sent += many if node in processes else 0
                eventually(lambda: counted() >= sent)  # noqa: B023
                single, _, median, _ = load(port, host, 1, max(seconds // 2, 1))
                sent += single if node in processes else 0
                runs[name].append((rate, median, cpu))
        eventually(lambda: counted() >= sent)

    figures = {name: [*map(statistics.median, zip(*each, strict=True))] for name, each in runs.items()}
    print(f"{'':10} {'requests/s':>11} {'of nginx':>9} {'added ms':>9} {'CPU us':>7}")
    for name, (rate, median, cpu) in figures.items():
        share, added = rate / figures["nginx"][0], median - figures["no proxy"][1]
        print(f"{name:10} {rate:11,.0f} {share:9.0%} {added:9.3f} {cpu:7.1f}")
    print(f"Target for one hop: at least {MIN_SHARE_OF_NGINX:.0%} of nginx's rate at 64 connections,")
    print(f"and under {MAX_ADDED_MS:g} ms added to the median at one. All {sent:,} requests were counted.")


if __name__ == "__main__":
    main()
