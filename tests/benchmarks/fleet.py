"""What benchmarks share: a running stack that this process can also fill through the ORM."""

import os
import tempfile
import time
import uuid
from contextlib import contextmanager
from datetime import timedelta

import django
import httpx

from tests.support.stack import CORE_KEY, PASSWORD, Stack


@contextmanager
def stack_with_orm(**env):
    with tempfile.TemporaryDirectory() as folder, Stack(folder, "--discover", "off", **env) as stack:
        os.environ.update(
            SANDSCOPE_DATA_DIR=stack.env["SANDSCOPE_DATA_DIR"],
            SANDSCOPE_CORE_KEY=CORE_KEY,
            DJANGO_SETTINGS_MODULE="core.site.settings",
        )
        django.setup()
        from django.db import connection

        try:
            yield stack
        finally:
            connection.close()
            connection.close_pool()


def add_sessions(count, node_ids, state="running"):
    """Hosted sessions of the default project, dealt out over the nodes. Returns their allocations."""
    from django.db import connection, transaction

    from core.models import Allocation, Session
    from core.projects import default_project

    project = default_project()
    with transaction.atomic():
        sessions = Session.objects.bulk_create(
            Session(
                project=project, mode="openai_hosted", environment_id=uuid.uuid4(), name=f"agent-{number}"
            )
            for number in range(count)
        )
        allocations = Allocation.objects.bulk_create(
            Allocation(
                session=session,
                provider_type="docker",
                node_id=node_ids[number % len(node_ids)],
                native_id=session.id.hex * 2,
                state=state,
            )
            for number, session in enumerate(sessions)
        )
    connection.cursor().execute("ANALYZE")
    return allocations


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
