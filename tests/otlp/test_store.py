from datetime import timedelta

import time_machine
from django.utils import timezone

from telemetry.traces import store
from telemetry.traces.models import SpanCounter
from telemetry.traces.records import SpanRecord

TRACE = "ab" * 16


def span(app, number, **fields):
    fields = {"name": "work", "start_ns": 10**18 + number, "end_ns": 10**18 + 10**6 + number} | fields
    return SpanRecord(app_id=app.id, trace_id=TRACE, span_id=f"{number:016x}", **fields)


def test_a_trace_is_read_in_start_order_by_its_project_alone(member, outsider, app):
    store.store_spans(app.project, [span(app, 2, parent_span_id=f"{1:016x}"), span(app, 1, kind=2)])
    root, child = member.get(f"/v1/traces/{TRACE.upper()}").json()["spans"]
    assert (root["kind"], root["app"], root["duration_ms"]) == ("server", "api", 1)
    assert root["start"] == "2001-09-09T01:46:40.000000001Z"
    assert (root["parent_span_id"], child["parent_span_id"]) == (None, root["span_id"])
    assert outsider.get(f"/v1/traces/{TRACE}").status_code == 404
    assert member.get("/v1/traces/xyz").status_code == 400


def test_a_span_sent_twice_is_stored_once_and_drops_add_up(app):
    store.store_spans(app.project, [span(app, 1)], dropped=2)
    store.store_spans(app.project, [span(app, 1), span(app, 2)])
    store.store_spans(app.project, [], dropped=3)
    assert list(app.spans.order_by("id").values_list("sequence", flat=True)) == [1, 3]
    assert SpanCounter.objects.get().dropped == 5


def test_spans_expire_with_their_apps_retention(app):
    app.log_retention_days = 2
    app.save()
    store.store_spans(app.project, [span(app, 1)])
    with time_machine.travel(timezone.now() + timedelta(days=3)):
        store.store_spans(app.project, [span(app, 2)])
        store.expire_spans()
    assert [found.span_id for found in store.read_trace(app.project, TRACE)[0]] == [f"{2:016x}"]
