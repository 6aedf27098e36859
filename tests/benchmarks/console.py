"""Times every kind of Console page over HTTP, on a large fleet. The nodes are simulated at the wire."""

import asyncio
import statistics
import threading
import time
from datetime import timedelta

import click
import httpx

from tests.benchmarks.fleet import add_sessions, stack_with_orm
from tests.benchmarks.sweep import be_nodes
from tests.support.needs import eventually
from tests.support.stack import PASSWORD

TARGET_MS = 200
NODES = 20
LISTS = """
/ /sessions /sessions?sort=cpu /sessions?sort=memory&page=100 /sessions?q=agent-77 /sessions?state=oom
/sessions?state=ended /sessions?state=unreadable /apps /apps?sort=cpu /apps?q=app-7 /nodes /logs /traces
/usage /usage/calls /cost /cost/waste /alerts /alerts/rules /connect /network /destinations /projects
/settings /settings/plans /settings/prices /settings/operators /system
"""


def add_apps(count, node_ids):
    """Each has two instances and a quarter of an hour of requests. The first has 100,000 lines."""
    from core.models import App, Instance
    from core.projects import default_project
    from logs import catalog, ingest

    project, now = default_project(), time.time_ns()
    apps = App.objects.bulk_create(App(project=project, name=f"app-{number}") for number in range(count))
    Instance.objects.bulk_create(
        Instance(app=app, provider_type="docker", node_id=node_ids[copy], native_id=app.id.hex * 2)
        for app in apps
        for copy in range(2)
    )
    request = {"kind": "request", "method": "GET", "path": "/", "status": 200}
    minutes = [request | {"ts": now - n * 20 * 10**9, "duration_ms": n + 1} for n in range(45)]
    logs = catalog.app_logs(apps)
    ingest.append_many([(log, minutes) for log in logs.values()])
    for batch in range(10):
        times = range(batch * 10_000, batch * 10_000 + 10_000)
        ingest.append(logs[apps[0].id], [{"ts": now - n * 10**7, "message": f"line {n}"} for n in times])
    return apps


def add_ends(allocations):
    from django.utils import timezone

    from core.models import Allocation
    from diagnostics.reports.models import Milestone

    at = timezone.now() - timedelta(hours=1)
    facts = {"finished_at": at.timestamp(), "exit_code": 137, "oom_killed": True}
    Allocation.objects.filter(id__in=[one.id for one in allocations]).update(ended_at=at, evidence=facts)
    Milestone.objects.bulk_create(
        Milestone(
            session=one.session, compute_id=one.id, event="ended", at=at, cause="oom_killed", exit_code=137
        )
        for one in allocations
    )


def make_all_idle():
    """The waste page's worst case. The next sweep undoes it."""
    from django.utils import timezone

    from diagnostics.reports.models import Activity

    Activity.objects.update(idle_since=timezone.now() - timedelta(hours=1))


def signed_in(url):
    client = httpx.Client(base_url=url, timeout=60)
    client.get("/login")
    form = {
        "username": "admin",
        "password": PASSWORD,
        "csrfmiddlewaretoken": client.cookies["sandscope_csrf"],
    }
    client.post("/login", data=form)
    return client


def measure(client, web, path, repeats, label="", **headers):
    client.get(path, headers=headers).raise_for_status()
    cpu, taken = sum(web.cpu_times()[:2]), []
    for _ in range(repeats):
        began = time.perf_counter()
        client.get(path, headers=headers).raise_for_status()
        taken.append((time.perf_counter() - began) * 1000)
    median, cpu_ms = statistics.median(taken), (sum(web.cpu_times()[:2]) - cpu) * 1000 / repeats
    print(f"{median:7.0f} {max(taken):7.0f} {cpu_ms:8.0f}  {label or path}", flush=True)
    return median


@click.command()
@click.option("--sessions", default=10_000, help="Running ones. A tenth as many again have been OOM-killed.")
@click.option("--apps", default=1000)
@click.option("--repeats", default=5)
def main(sessions, apps, repeats):
    with stack_with_orm(SANDSCOPE_SAMPLE_INTERVAL="20") as stack:
        from django.db import connection

        from diagnostics.reports.models import ComputeDay

        listed = "/core/v1/sandbox/nodes"
        made = [stack.core.post(listed, json={"name": f"node-{number}"}).json() for number in range(NODES)]
        serving = be_nodes(stack.url, [node["key"] for node in made])
        threading.Thread(target=asyncio.run, args=[serving], daemon=True).start()
        eventually(lambda: all(node["online"] for node in stack.core.get(listed).json()["data"]))
        node_ids = [node["id"] for node in made]
        session = add_sessions(sessions, node_ids)[0].session
        add_ends(add_sessions(sessions // 10, node_ids, "released"))
        app = add_apps(apps, node_ids)[0]
        stack.core.put("/core/v1/prices/default", json={"usd_per_core_hour": "0.05"}).raise_for_status()
        eventually(lambda: ComputeDay.objects.count() >= sessions, 180)
        connection.cursor().execute("ANALYZE")

        tabs = "/metrics /traces /instances /usage /gateway /settings /volume /lines?tail=100"
        pages = {path: path for path in LISTS.split()} | {
            f"/sessions/{session.id}": "/sessions/ID",
            f"/nodes/{node_ids[0]}?range=24h": "/nodes/ID?range=24h",
            f"/projects/{app.project_id}": "/projects/ID",
            f"/projects/{app.project_id}/lines?tail=100&icontains=line+777": "a search of every app",
            **{f"/apps/{app.id}{tab}": f"/apps/ID{tab}" for tab in ["", *tabs.split()]},
        }
        client, web, medians = signed_in(stack.url), stack.child("web"), {}
        print(f"{sessions:,} sessions on {NODES} simulated nodes, and {apps:,} apps, while the sampler runs")
        print(" median   worst  web CPU  (ms)")
        for path, label in pages.items():
            if path == "/cost/waste":
                make_all_idle()
            medians[label] = measure(client, web, path, repeats, label)
        for path in ("/", "/sessions?sort=cpu"):
            label = f"{path}, refreshed with live figures"
            medians[label] = measure(client, web, path, repeats, label, **{"HX-Request": "true"})
        slowest = max(medians, key=medians.get)
        print(f"Slowest: {slowest} at {medians[slowest]:.0f} ms (target: under {TARGET_MS} ms)")


if __name__ == "__main__":
    main()
