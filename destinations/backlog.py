"""What feeds have yet to send, from row counts and cursors alone."""

from typing import Any
from uuid import UUID

from django.db.models import BigIntegerField, F, FilteredRelation, Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from core import sql
from destinations.models import Feed
from logs.models import Log
from telemetry.traces.models import Span

METRICS_INTERVAL = 20

_DUE = """
    SELECT feed.id FROM destinations_feed feed
    JOIN destinations_destination destination ON destination.id = feed.destination_id
    WHERE feed.finished_at IS NULL AND feed.retry_at <= %(now)s AND feed.leased_until <= %(now)s
    AND CASE feed.source
        WHEN 'metrics' THEN feed.position <= %(metrics_due)s
        WHEN 'traces' THEN feed.position < (
            SELECT sequence FROM traces_spancounter WHERE project_id = destination.project_id)
        WHEN 'logs' THEN EXISTS (
            SELECT FROM core_app app JOIN logs_log log ON log.app_id = app.id
            LEFT JOIN destinations_logcursor done ON done.log_id = log.id AND done.feed_id = feed.id
            WHERE app.project_id = destination.project_id AND log.head > coalesce(done.sequence, 0)
            AND (destination.apps IS NULL OR app.name = ANY(destination.apps)))
        ELSE true END
    ORDER BY feed.id
"""


def due_feeds() -> list[int]:
    """Those that have something to send, and are neither held nor waiting."""
    now = timezone.now()
    return [
        id for (id,) in sql.rows(_DUE, {"now": now, "metrics_due": int(now.timestamp()) - METRICS_INTERVAL})
    ]


def exporting(project_ids: list[UUID]) -> list[UUID]:
    """Those of the projects that have a destination. Ingest asks this, so it spares the ORM."""
    query = "SELECT DISTINCT project_id FROM destinations_destination WHERE project_id = ANY(%s::uuid[])"
    return [id for (id,) in sql.rows(query, [sql.array(project_ids)])]


def pending_logs(feed: Feed) -> QuerySet[Any]:
    """Logs with lines above `done`, up to `end`. The one that has waited longest is first."""
    logs = Log.objects.filter(app__in=feed.destination.chosen_apps()).annotate(
        cursor=FilteredRelation("export_cursors", condition=Q(export_cursors__feed=feed)),
        done=Coalesce("cursor__sequence", 0, output_field=BigIntegerField()),
        end=F("cursor__ceiling" if feed.source == Feed.REPLAY else "head"),
    )
    return logs.filter(end__gt=F("done")).order_by(F("cursor__moved_at").asc(nulls_first=True))


def pending_spans(feed: Feed) -> QuerySet[Span]:
    destination = feed.destination
    spans = Span.objects.filter(project_id=destination.project_id, sequence__gt=feed.position)
    return spans if destination.apps is None else spans.filter(app__in=destination.chosen_apps())
