import json
import random

import pytest

from core import applications
from core.audit import SYSTEM
from core.models import AuditEntry
from logs import catalog, compaction, histogram, ingest, layout, parts, query, scan, sequence
from logs.filters import LogFilter, parse_filter
from logs.models import Batch, Log
from tests.logs.lines import LOG, at, body_of, messages, post, read, write

pytestmark = pytest.mark.usefixtures("app")

LINES = [
    {"ts": at(1), "message": "Starting Größe 50%", "instance": "a", "version": "1"},
    {"ts": at(2), "message": "ERROR a.b (x)", "instance": "b", "version": "2", "stream": "stderr"},
    {"ts": at(3), "kind": "request", "method": "GET", "path": "/a?q=1", "status": 200, "request_id": "r1"},
    {"ts": at(4), "kind": "request", "method": "POST", "path": "/a/b", "status": 404, "trace_id": "t1"},
    {"ts": at(5), "kind": "request", "method": "GET", "path": "/error", "status": 503, "instance": "a"},
    {"ts": at(6), "kind": "platform", "event": "template.built"},
]
FILTERS = {
    "": [1, 2, 3, 4, 5, 6],
    "contains=&kind=": [1, 2, 3, 4, 5, 6],
    f"since={at(2)}&until={at(4)}": [2, 3],
    "since=2026-01-01T01:00:05+01:00": [5, 6],
    "since=2026-01-01&until=1h": [1, 2, 3, 4, 5, 6],
    "since=2H": [],
    "instance=a": [1, 5],
    "version=2": [2],
    "kind=request": [3, 4, 5],
    "kind=output,platform": [1, 2, 6],
    "kind=output&kind=platform": [1, 2, 6],
    "status=404": [4],
    "status=5XX": [5],
    "status=>=400": [4, 5],
    "status=<400": [3],
    "method=get": [3, 5],
    "path=/a": [3],
    "path=/a*": [3, 4],
    "request_id=r1": [3],
    "request_id=r": [],
    "trace_id=t1": [4],
    "event=template.built": [6],
    "stream=stderr": [2],
    "stream=stdout": [1],
    "contains=ERROR": [2],
    "contains=error": [5],
    "contains=a.b (": [2],
    "contains=.*": [],
    "contains=e 50%25": [1],
    "icontains=eRRor": [2, 5],
    "icontains=starting GRÖßE": [1],
    "exclude=/a": [1, 2, 5, 6],
    "icontains=error&exclude=ERROR": [5],
    "tail=2": [5, 6],
    "tail=0": [],
    "tail=2&kind=output": [1, 2],
    "tail=3&limit=2": [4, 5],
    "limit=2": [1, 2],
}


@pytest.mark.parametrize("compacted", [False, True])
def test_filters(member, app, compacted):
    write(member, LINES[3:])
    write(member, LINES[:3])
    if compacted:
        compaction.compact(app.log.id)
        assert not Batch.objects.exists()
    found = {text: [int(line["ts"][17:19]) for line in read(member, f"{LOG}?{text}")] for text in FILTERS}
    assert found == FILTERS


@pytest.mark.parametrize(
    "bad",
    [
        *("since=soon", "until=2026-13-01", "since=2026-01-01T00:00:00", "status=6", "status=5x", "kind=x"),
        *("stream=x", "limit=0", "limit=100001", "limit=²", "tail=-1", "follow=maybe", "cursor=x"),
        *(
            "since=2026-01-01T24:00:30Z",
            "cursor=c1_1_0_0",
            "before=x",
            "around=x",
            "until=2h&since=1h",
            "contains=" + "x" * 5000,
        ),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_parameter_is_named(member, bad):
    response = member.get(f"{LOG}?{bad}")
    assert (response.status_code, response.json()["error"]["param"]) == (400, bad.split("=")[0])


def test_a_term_does_not_match_across_two_lines(member):
    write(member, ["xxab", "abab", "ab", "cd"])
    assert messages(member, contains="abab") == ["abab"]
    assert messages(member, icontains="ABCD") == []


@pytest.mark.parametrize("forms", [["οδος", "ΟΔΟΣ"], ["5\u00b5s", "5\u03bcs"], ["straße", "STRAẞE"]])
def test_a_letter_with_several_lower_cases_matches_them_all(member, app, forms):
    write(member, forms)
    write(member, ["other"])
    compaction.compact(app.log.id)
    assert [messages(member, icontains=form) for form in forms] == [forms, forms]


def test_three_lines_with_one_time_in_pages_of_two(member):
    write(member, [{"ts": at(1), "message": text} for text in "abc"])
    first = read(member, limit=2)
    second = read(member, limit=2, cursor=first[-1]["cursor"])
    assert [line["message"] for line in first + second] == ["a", "b", "c"]
    assert read(member, cursor=second[-1]["cursor"]) == []
    write(member, [{"ts": at(0), "message": "late"}])
    assert messages(member, cursor=second[-1]["cursor"]) == ["late"]


def test_a_cursor_from_beyond_a_restored_backup_is_refused(member):
    write(member, ["a", "b"])
    cursor = read(member)[0]["cursor"]
    Log.objects.update(head=1)
    assert "backup" in member.get(LOG, {"cursor": cursor}).json()["error"]["message"]


def test_server_sent_events_resume_from_the_last_id(member):
    write(member, ["a\nb", "c"])
    response = member.get(LOG, headers={"Accept": "text/event-stream"})
    assert response["Content-Type"] == "text/event-stream"
    id, data = response.content.decode().split("\n\n")[0].split("\n")
    line = json.loads(data.removeprefix("data: "))
    assert (id, line["message"]) == (f"id: {line['cursor']}", "a\nb")
    resumed = member.get(f"{LOG}?tail=5", headers={"Accept": "text/event-stream", "Last-Event-ID": id[4:]})
    assert resumed.content.count(b"data: ") == 1


def test_older_lines_and_lines_around(member):
    write(member, [{"ts": at(n), "message": str(n)} for n in range(1, 10)])
    [match] = read(member, contains="5")
    assert messages(member, before=match["cursor"], tail=2) == ["3", "4"]
    assert messages(member, around=match["cursor"], tail=2) == ["3", "4", "5", "6", "7"]


def test_a_large_read_is_streamed_and_a_long_tail_is_whole(member, app):
    texts = [f"{n} {'x' * 100}" for n in range(20_000)]
    write(member, texts)
    compaction.compact(app.log.id)
    assert len(read(member)) == 1000
    response = member.get(LOG, {"download": "true"})
    assert response.streaming and "api.ndjson" in response["Content-Disposition"]
    assert [json.loads(line)["message"] for line in body_of(response).splitlines()] == texts
    assert messages(member, tail=1500) == texts[-1500:]


def test_shuffled_times_are_sorted_in_several_passes(app, monkeypatch):
    monkeypatch.setattr(scan, "MAX_WAITING_BYTES", 20_000)
    monkeypatch.setattr(scan, "MAX_STEP_PARTS", 1)
    stamps = random.Random(1).sample(range(1, 601), 600)
    for start in range(0, 600, 100):
        ingest.append(app.log, [{"ts": ts, "message": str(ts)} for ts in stamps[start : start + 100]])
    assert [int(line["message"]) for line in query.read(app.log)] == list(range(1, 601))
    assert [int(line["message"]) for line in query.tail(app.log, n=500)] == list(range(101, 601))


def test_a_read_survives_compaction_between_its_parts(app, monkeypatch):
    monkeypatch.setattr(scan, "MAX_STEP_PARTS", 1)
    for n in range(1, 5):
        ingest.append(app.log, [{"ts": n, "message": str(n)}])
    reading = query.Reading(app.log.id)
    chunks = reading.after(reading.start, 100)
    seen = next(chunks).dicts()
    compaction.compact(app.log.id)
    seen += [line for chunk in chunks for line in chunk.dicts()]
    assert [line["message"] for line in seen] == ["1", "2", "3", "4"]


def test_summaries_skip_row_groups_and_never_a_match(app, monkeypatch):
    monkeypatch.setattr(layout, "GROUP_LINES", 100)
    chance = random.Random(2)
    texts = [f"Job {chance.getrandbits(128):032x} naïve Ünit {n} done" for n in range(2000)]
    ids = [f"{chance.getrandbits(64):x}" for _ in texts]
    ingest.append(app.log, [{"message": t, "request_id": id} for t, id in zip(texts, ids, strict=True)])
    compaction.compact(app.log.id)
    for _ in range(60):
        text = chance.choice(texts)
        part = text[(start := chance.randrange(40)) : start + chance.randrange(1, 40)]
        assert query.count(app.log, LogFilter(contains=part)) == sum(part in text for text in texts)
        expected = sum(part.lower() in text.lower() for text in texts)
        assert query.count(app.log, LogFilter(icontains=part.swapcase())) == expected
    window = query.window_of(app.log.id)
    for wanted in (LogFilter(contains=texts[777][4:36]), LogFilter(request_id=ids[777])):
        assert len(parts.find([window], wanted)) <= 2
        assert query.read(app.log, wanted)[0]["message"] == texts[777]


def test_failed_requests_among_many_have_row_groups_of_their_own(app, monkeypatch):
    monkeypatch.setattr(layout, "GROUP_LINES", 100)
    statuses = [503 if number % 50 == 7 else None if number % 9 == 0 else 200 for number in range(1000)]
    ingest.append(app.log, [{"kind": "request", "ts": at(n), "status": it} for n, it in enumerate(statuses)])
    compaction.compact(app.log.id)
    failed = LogFilter(status=range(500, 600))
    assert [part.lines for part in parts.find([query.window_of(app.log.id)], failed)] == [20]
    assert query.count(app.log, failed) == 20
    assert [line.get("status") for line in query.read(app.log)] == statuses
    assert [line.get("status") for line in query.tail(app.log, n=60)] == statuses[-60:]


def test_logs_read_together_keep_their_own_windows(member, project):
    logs = [catalog.app_log(applications.create_app(project, name, actor=SYSTEM)) for name in "abc"]
    for second in range(4):
        ingest.append_many(
            [(log, [{"ts": at(second), "message": f"{log.app.name}{second}"}] * 2) for log in logs]
        )
    member.delete(f"/v1/apps/b/logs?before={at(3)}")
    assert " ".join(sorted(set(messages(member, "/v1/logs")))) == "a0 a1 a2 a3 b3 c0 c1 c2 c3"
    after = {logs[0].id: 7, logs[1].id: 0, logs[2].id: 3}
    runs = sequence.read_many(after, max_bytes=2**20, max_lines=100)
    assert " ".join(runs.table["message"].to_pylist()) == "a3 b3 b3 c1 c2 c2 c3 c3"


def test_search_covers_the_projects_apps(member, outsider, project):
    applications.create_app(project, "web", actor=SYSTEM)
    write(member, [{"ts": at(n), "message": f"hit {n}"} for n in (1, 2, 4)] + ["miss"])
    write(member, [{"ts": at(n), "message": f"hit {n}"} for n in (2, 3)], "/v1/apps/web/logs")
    found = read(member, "/v1/logs", contains="hit", limit=2)
    found += read(member, "/v1/logs", contains="hit", cursor=found[-1]["cursor"])
    assert [line["message"][-1] for line in found] == list("12234")
    assert [line["app"] for line in found].count("web") == 2
    assert messages(member, "/v1/logs", contains="hit", tail=2) == ["hit 3", "hit 4"]
    assert read(outsider, "/v1/logs") == []
    assert member.get("/v1/logs?follow=true").status_code == 400


def test_histogram(member, app):
    write(member, LINES)
    drawn = histogram.histogram(app.log, parse_filter({"since": at(0), "until": at(10)}), buckets=2)
    assert drawn["bucket_seconds"] == 5
    assert drawn["buckets"] == [
        {"start": at(0), "lines": 4, "errors": 1},
        {"start": at(5), "lines": 2, "errors": 1},
    ]


@pytest.mark.parametrize("limits", [{"max_lines": 7}, {"max_bytes": 1000}, {"max_bytes": 1}])
def test_reading_by_sequence(app, limits):
    for start in range(0, 60, 20):
        kinds = ("output", "request")
        ingest.append(app.log, [{"ts": 99 - n, "kind": kinds[n % 2]} for n in range(start, start + 20)])
        if start < 40:
            compaction.compact(app.log.id)
    through, seen = 0, []
    while through < 60:
        run = sequence.read_after(app.log, through, **limits)
        assert 0 < len(run.table) < 10 and run.evicted == 0
        through, seen = run.through, seen + run.table["seq"].to_pylist()
    assert seen == list(range(1, 61))


def test_an_operators_read_is_audited_first(member, operator, project, session, monkeypatch):
    write(member, LINES)
    url = f"/core/v1/projects/{project.id}/apps/api/logs"
    read(member)
    assert len(read(operator, url, since=at(2))) == 5
    write(member, ["out"], f"/v1/sandboxes/{session.id}/exec/exe-start/output")
    assert messages(operator, f"/core/v1/projects/{project.id}/sessions/{session.id}/exec/exe-start/output")
    entries = [entry for entry in member.get("/v1/audit?order=asc").json()["data"] if entry.get("log_read")]
    assert {entry["actor"]["type"] for entry in entries} == {"operator"}
    assert [entry["log_read"] for entry in entries] == [
        {"app": "api", "since": "2026-01-01T00:00:02Z", "until": None, "follow": False},
        {"session": str(session.id), "since": None, "until": None, "follow": False},
    ]
    assert member.get(url).status_code == 401

    monkeypatch.setattr(AuditEntry.objects, "bulk_create", lambda *args, **kwargs: 1 / 0)
    for suffix in ("", "?follow=true&tail=5", "?download=true"):
        refused = operator.get(url + suffix)
        assert refused.status_code == 500 and b"Starting" not in refused.content


def test_a_deleted_apps_name_starts_a_new_log(member, project, app):
    write(member, ["old"])
    cursor = read(member)[0]["cursor"]
    applications.delete_app(app, actor=SYSTEM)
    assert catalog.app_log(applications.create_app(project, "api", actor=SYSTEM)).head == 0
    assert member.get(LOG, {"cursor": cursor}).status_code == 400


def test_the_key_brings_its_apps_log_with_it(member, outsider, django_assert_max_num_queries):
    write(member, ["first"])
    with django_assert_max_num_queries(2):
        write(member, ["second"])
    with django_assert_max_num_queries(2):
        assert messages(member) == ["first", "second"]
    assert (outsider.get(LOG).status_code, post(outsider, ["other"]).status_code) == (404, 404)
