"""What machines ask of Core, and tell it."""

from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from core.models import App, Instance, Node, Project
from telemetry.link.calls import handler
from telemetry.metrics import store
from telemetry.metrics.figures import Figures
from telemetry.node.gateway.table import (
    GET_TABLE,
    STORE_PEAKS,
    STORE_SPANS,
    Peak,
    SpanBatch,
    Table,
    TableWanted,
)
from telemetry.routing import tables
from telemetry.routing.models import Machine
from telemetry.traces.store import store_spans


@handler(GET_TABLE, TableWanted)
def get_table(node: Node, wanted: TableWanted) -> Table | None:
    if not Machine.objects.filter(node=node, address=wanted.address).exists():
        with transaction.atomic():
            Machine.objects.update_or_create(node=node, defaults={"address": wanted.address})
            tables.announce_change()
    table = tables.machine_table(node)
    return None if table.digest == wanted.digest else table


def _served(node: Node, app_ids: set[UUID]) -> set[UUID]:
    """Those of the apps that the node may speak of."""
    apps = App.objects.filter(id__in=app_ids)
    if not node.is_local:
        may_make = Q(lifecycle__isnull=False) & (Q(project__in=node.projects.all()) if node.limited else Q())
        apps = apps.filter(Exists(Instance.objects.filter(app=OuterRef("id"), node=node)) | may_make)
    return set(apps.values_list("id", flat=True))


@handler(STORE_SPANS, SpanBatch)
def take_spans(node: Node, batch: SpanBatch) -> None:
    if project := Project.objects.filter(id=batch.project_id).first():
        served = _served(node, {span.app_id for span in batch.spans})
        spans = [span for span in batch.spans if span.app_id in served and span.session_id is None]
        store_spans(project, spans, dropped=max(batch.dropped, 0) if spans or node.may_serve(project) else 0)


@handler(STORE_PEAKS, list[Peak])
def take_peaks(node: Node, peaks: list[Peak]) -> None:
    served = _served(node, {peak.app_id for peak in peaks})
    store.record(
        {
            (peak.app_id, peak.minute): Figures(peak_by_machine={str(node.id): peak.in_flight})
            for peak in peaks
            if peak.app_id in served
        }
    )
