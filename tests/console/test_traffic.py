"""An app's charts, the lists of traces, and the waterfall."""

import time

import pytest

from console.traffic import search, waterfall
from core import applications
from core.audit import SYSTEM
from logs import catalog, ingest
from telemetry.traces.records import SpanEvent, SpanLink, SpanRecord
from telemetry.traces.store import store_spans

SCRIPT = "<script>alert(1)</script>"


def span(app, trace, id, parent=0, ms=(0, 10), name="GET", **more):
    return SpanRecord(
        app_id=app.id,
        trace_id=f"{trace:032x}",
        span_id=f"{id:016x}",
        parent_span_id=f"{parent:016x}" if parent else "",
        name=name,
        start_ns=1_800_000_000 * 10**9 + ms[0] * 10**6,
        end_ns=1_800_000_000 * 10**9 + ms[1] * 10**6,
        **more,
    )


def listed(response):
    return [int(summary.trace_id, 16) for summary, _ in response.context["rows"]]


@pytest.mark.parametrize("range", ["15m", "24h", "30d"])
def test_charts_add_up_and_link_to_their_lines(viewer, app, range):
    lines = [{"kind": "request", "status": status, "duration_ms": 20} for status in (200, 200, 503)]
    ingest.append(catalog.app_log(app), lines)
    context = viewer.get(f"/apps/{app.id}/metrics?range={range}").context
    assert (context["count"], context["errors"]) == (3, 1)
    errors = next(chart for chart in context["charts"] if chart.title == "Server errors")
    [start] = [start for start, count in errors.series[0].values.items() if count]
    assert start <= time.time() < start + errors.step + 60
    assert errors.link == f"/apps/{app.id}?from={{from}}&to={{to}}&kind=request&status=5xx"


def test_the_longest_fixed_range(viewer, app):
    end = int(time.time())
    assert viewer.get(f"/apps/{app.id}/metrics?from={end - 30 * 86400 - 3600}&to={end}").status_code == 200


def test_traces_are_filtered(viewer, app, project):
    other = applications.create_app(project, "other", actor=SYSTEM)
    spans = [
        span(app, 1, 1, attributes={"url.path": "/Orders"}),
        span(app, 2, 1),
        span(other, 2, 2, parent=1, status=2),
        span(other, 3, 1, ms=(0, 1500)),
    ]
    store_spans(project, spans)
    for query, traces in {
        "": [3, 2, 1],
        "q=orders": [1],
        "status=error": [2],
        "slower=1s": [3],
        f"q={2:032x}": [2],
        f"project={project.id}": [3, 2, 1],
    }.items():
        assert listed(viewer.get(f"/traces?{query}")) == traces
    assert listed(viewer.get(f"/apps/{app.id}/traces?status=error")) == [2]
    assert viewer.get("/traces?before=x").status_code == 400


def test_pages_list_each_trace_once(viewer, app, project, monkeypatch):
    monkeypatch.setattr(search, "SPANS_PER_STEP", 7)
    store_spans(project, [span(app, trace, id) for id in (1, 2) for trace in range(1, 121)])
    found, before = [], ""
    while before is not None:
        response = viewer.get(f"/traces?before={before}")
        found, before = found + listed(response), response.context["older"]
    assert found == list(range(120, 0, -1))


def test_the_waterfall_nests_spans_and_survives_cycles(app):
    spans = [
        span(app, 1, 1, ms=(0, 100)),
        span(app, 1, 2, parent=1, ms=(10, 60)),
        span(app, 1, 3, parent=1, ms=(20, 30)),
        span(app, 1, 4, parent=2, ms=(25, 50)),
        span(app, 1, 5, parent=6, ms=(30, 40)),
        span(app, 1, 6, parent=5, ms=(35, 40)),
    ]
    rows = waterfall.rows(spans)
    assert [(int(row.span.span_id), row.depth) for row in rows] == [
        (1, 0),
        (2, 1),
        (4, 2),
        (3, 1),
        (5, 0),
        (6, 1),
    ]
    assert (rows[1].left, rows[1].width) == (10, pytest.approx(50, abs=0.5))


def test_a_spans_text_stays_text(viewer, app, project):
    texts = {"attributes": {SCRIPT: SCRIPT, "http.response.status_code": SCRIPT}, "status_message": SCRIPT}
    more = {"events": [SpanEvent(SCRIPT, 0, {SCRIPT: SCRIPT})], "links": [SpanLink("", "")]}
    store_spans(project, [span(app, 1, 1, name=SCRIPT, status=2, **texts, **more)])
    for path in ("/traces", f"/traces/{project.id}/{1:032x}"):
        page = viewer.get(path).content.decode()
        assert "&lt;script&gt;" in page
        assert "<script>" not in page


def test_an_unsampled_trace_still_leads_to_its_lines(viewer, project):
    response = viewer.get(f"/traces/{project.id}/{'A' * 32}")
    assert response.status_code == 404
    assert f"trace_id={'a' * 32}" in response.content.decode()


def test_the_gateway_tab_says_how_an_app_is_reached(viewer, app):
    assert "cannot reach this app" in viewer.get(f"/apps/{app.id}/gateway").content.decode()
    applications.register_instance(app, address="127.0.0.1:3000", actor=SYSTEM)
    page = viewer.get(f"/apps/{app.id}/gateway").content.decode()
    assert "api.acme.localhost" in page
    assert "--gateway-listen" in page
