"""What the runtime benchmarks share: a running stack that this process can also fill through the ORM."""

import os
import tempfile
import uuid
from contextlib import contextmanager

import django

from tests.support.stack import CORE_KEY, Stack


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
