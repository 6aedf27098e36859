"""Times every read route, the busy write routes, the Console's pages and the CLI's commands.

It runs on a small install and then a large one, while the sampler runs. Nodes are simulated at the wire.
"""

import asyncio
import itertools
import json
import multiprocessing
import re
import statistics
import subprocess
import threading
import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import click
import msgspec

from tests.benchmarks import corpus, fleet, usage
from tests.benchmarks.client import GLAC
from tests.benchmarks.sweep import be_nodes
from tests.diagnostics.reports import receipt, run
from tests.support.needs import eventually
from tests.support.receiver import Receiver

SIZES = {
    "small": {"sessions": 20, "apps": 8, "lines": 16_000, "receipts": 1000},
    "large": {"sessions": 10_000, "apps": 1000, "lines": 20_000_000, "receipts": 1_000_000},
}
NODES, LOUD_APPS, BATCH, REPEATS = 20, 8, 2000, 5
TRACE = "ab" * 16
PAGES = """
/ /sessions /sessions?sort=cpu /sessions?sort=memory&page=100 /sessions?q=agent-77 /sessions?state=oom
/sessions?state=ended /sessions?state=unreadable /apps /apps?sort=cpu /apps?q=app-7 /nodes /logs /traces
/usage /usage/calls /cost /cost/waste /alerts /alerts/rules /connect /network /destinations /projects
/settings /settings/plans /settings/prices /settings/operators /system
"""
COMMANDS = """--help; cube ls; cube logs app-0; cube logs app-0 --status 5xx; cube search --contains timeout;
cube log-usage app-0; cube metrics app-0; destinations ls; destinations get out; observe network;
observe recent-calls; observe usage; session ls; session logs agent-0; session report agent-0;
session timeline agent-0; session cost agent-0; cost; waste; alerts; top"""


def add_fleet(stack, sessions, apps):
    from diagnostics.reports.models import ComputeDay

    listed = "/core/v1/sandbox/nodes"
    made = [stack.core.post(listed, json={"name": f"node-{number}"}).json() for number in range(NODES)]
    threading.Thread(
        target=asyncio.run, args=[be_nodes(stack.url, [n["key"] for n in made])], daemon=True
    ).start()
    eventually(lambda: all(node["online"] for node in stack.core.get(listed).json()["data"]))
    node_ids = [node["id"] for node in made]
    fleet.add_ends(fleet.add_sessions(sessions // 10, node_ids, "released"))
    allocation = fleet.add_sessions(sessions, node_ids)[0]
    app = fleet.add_apps(apps, node_ids)[0]
    stack.core.put("/core/v1/prices/default", json={"usd_per_core_hour": "0.05"}).raise_for_status()
    eventually(lambda: ComputeDay.objects.count() >= sessions, 180)
    return allocation, app


def add_lines(member, count):
    """Making lines is slower than storing them, so each app gets the same few batches again and again."""
    lines = corpus.lines(min(count // LOUD_APPS, 50 * BATCH))
    batches = iter(lambda: [{**line, "ts": None} for line in itertools.islice(lines, BATCH)], [])
    bodies = itertools.cycle([msgspec.json.Encoder().encode_lines(batch) for batch in batches])
    posts = [(f"/v1/apps/app-{n % LOUD_APPS}/logs", next(bodies)) for n in range(count // BATCH)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda post: member.post(post[0], content=post[1]).raise_for_status(), posts))


def add_the_rest(stack, member, receiver, allocation, app):
    """One of each other thing that a route can name. Returns the value of each path parameter."""
    span = {"traceId": TRACE, "spanId": "cd" * 8, "name": "GET", "startTimeUnixNano": str(time.time_ns())}
    member.post("/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
    member.put("/api/agents/coder/input-config", json={})
    member.post("/v1/destinations", json={"name": "out", "endpoint": receiver.url, "apps": ["app-7"]})
    rule = member.post("/v1/alert-rules", json={"kind": "oom_kill", "name": "oom"})
    return {
        **dict.fromkeys(("session_id", "id"), allocation.session_id),
        "webhook_id": member.post("/v1/webhooks", json={"url": receiver.url}).json()["id"],
        "rule_id": rule.raise_for_status().json()["id"],
        "key_id": stack.core.get(f"/core/v1/projects/{app.project_id}/keys").json()["data"][0]["id"],
        "project_id": app.project_id,
        "account_id": member.project["account_id"],
        "allocation_id": allocation.id,
        "instance_id": app.instances.first().id,
        "node_id": allocation.node_id,
        "app": app.name,
        "name": "out",
        "command": "exe-start",
        "plan": "free",
        "agent_id": "coder",
        "trace_id": TRACE,
    }


def api_calls(stack, member, known):
    now = int(time.time())
    for route, operations in stack.core.get("/openapi.json").json()["paths"].items():
        if "get" in operations:
            path = route.replace("webhooks/{id}", "webhooks/{webhook_id}").format(**known)
            query = {"start": now - 3600, "end": now} if route.endswith("runtime-history") else None
            client = member if route.startswith(("/v1", "/api")) else stack.core
            yield f"GET {route}", partial(client.get, path, params=query)
    numbers, sessions = itertools.count(), f"/core/v1/projects/{known['project_id']}/sessions"
    yield "POST a session", partial(stack.core.post, sessions, json={"mode": "openai_hosted"})
    yield "POST an app", lambda: member.post("/v1/apps", json={"name": f"new-{next(numbers)}"})
    yield "PATCH an app", partial(member.patch, "/v1/apps/app-0", json={"logs": {"keep": True}})
    yield "POST a line", partial(member.post, "/v1/apps/app-0/logs", json={"message": "hello"})
    yield "POST a run", lambda: member.post("/api/runs", json=run(f"new-{next(numbers)}", receipt()))


def page_calls(stack, known, app):
    client = fleet.signed_in(stack.url)
    tabs = [
        "",
        "/metrics",
        "/traces",
        "/instances",
        "/usage",
        "/gateway",
        "/settings",
        "/volume",
        "/lines?tail=100",
    ]
    pages = [*PAGES.split(), *(f"/apps/{app.id}{tab}" for tab in tabs)]
    pages += [
        f"/sessions/{known['id']}",
        f"/nodes/{known['node_id']}?range=24h",
        f"/projects/{app.project_id}",
    ]
    for page in [*pages, f"/projects/{app.project_id}/lines?tail=100&icontains=line+777"]:
        if page == "/cost/waste":
            fleet.make_all_idle()
        yield "Page " + re.sub("[0-9a-f-]{36}", "ID", page), partial(client.get, page)
    for page in ("/", "/sessions?sort=cpu"):
        yield (
            f"Page {page}, refreshed with live figures",
            partial(client.get, page, headers={"HX-Request": "true"}),
        )


def command_calls(stack, member):
    env = stack.env | {"GLAC_URL": stack.url, "GLAC_API_KEY": member.secret}
    for command in COMMANDS.split(";"):
        words = command.split()
        yield f"glac {' '.join(words)}", partial(subprocess.run, [GLAC, *words], env=env, capture_output=True)


def median_ms(call):
    done = call()
    if getattr(done, "returncode", 0) or getattr(done, "status_code", 200) >= 300:
        return f"failed: {getattr(done, 'stderr', None) or done.text[:100]}"
    taken = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        call()
        taken.append(time.perf_counter() - began)
    return round(statistics.median(taken) * 1000)


def time_install(sessions, apps, lines, receipts):
    with fleet.stack_with_orm(SANDSCOPE_SAMPLE_INTERVAL="30") as stack, Receiver() as receiver:
        from django.db import connection

        from logs.models import Batch

        member = stack.member("default")
        spread = Namespace(receipts=receipts, days=365, agents=10, models=5)
        usage.fill(stack, member.project["id"], spread, datetime.now(UTC) - timedelta(days=365))
        connection.close()
        allocation, app = add_fleet(stack, sessions, apps)
        add_lines(member, lines)
        eventually(lambda: time.sleep(2) or not Batch.objects.filter(lines=BATCH).exists(), 900)
        known = add_the_rest(stack, member, receiver, allocation, app)
        connection.cursor().execute("ANALYZE")
        calls = [api_calls(stack, member, known), page_calls(stack, known, app), command_calls(stack, member)]
        return {label: median_ms(call) for label, call in itertools.chain(*calls)}


@click.command(help=__doc__)
@click.option("--large", default="{}", help='Other sizes for the large install, such as {"lines": 2000000}.')
def main(large):
    results = []
    for size in (SIZES["small"], SIZES["large"] | json.loads(large)):
        # Django is set up once in a process, on one data directory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results.append(process.submit(time_install, **size).result())
    print(f"Median ms on a small install, and on {size}")
    for label, slow in sorted(
        results[1].items(), key=lambda row: -row[1] if isinstance(row[1], int) else -1e9
    ):
        print(f"{results[0][label]:>6} {slow:>6}  {label}")


if __name__ == "__main__":
    main()
