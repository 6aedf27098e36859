import gzip
import uuid
from datetime import timedelta

import pyarrow as pa
import pytest
import time_machine
from django.utils import timezone
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from core import applications
from core.audit import SYSTEM
from core.models import App, Plan
from logs import bodies, catalog, compaction, ingest, policy, query, signals
from tests.conftest import key_client
from tests.logs.lines import JSON, LOG, at, messages, ndjson, post, read, write

pytestmark = pytest.mark.usefixtures("app")

REQUEST = {"ts": at(2), "kind": "request", "method": "GET", "path": "/a", "status": 200, "duration_ms": 1.5}


def bare(line):
    return {name: value for name, value in line.items() if name != "cursor"}


@pytest.mark.parametrize(
    "rare", [{}, {"wake": {"from": "stopped", "ms": 12}, "attributes": {"a": [1, None]}}]
)
def test_lines_come_back_as_written(member, rare):
    output = {"ts": at(1, 123456789), "kind": "output", "instance": "i", "version": "1", "stream": "stderr"}
    output |= {"message": 'é "quoted" \\ \n 日本', "trace_id": "ab" * 16, "span_id": "cd" * 8}
    request = REQUEST | {"bytes": 0, "request_id": "r1"} | rare
    assert write(member, [request, output]) == {"accepted": 2, "dropped": 0}
    assert [bare(line) for line in read(member)] == [output, request]


def test_defaults_and_unknown_fields(member):
    before = timezone.now().isoformat()[:19]
    write(member, [{"message": "m", "level": "info", "reason": "x", "attributes": {"level": 1}}])
    [line] = read(member)
    assert (line["kind"], line["stream"]) == ("output", "stdout")
    assert line["attributes"] == {"level": 1, "_level": "info", "reason": "x"}
    assert line["ts"] >= before


@pytest.mark.parametrize(
    "ts", ["2026-01-01T01:00:01+01:00", "2026-01-01 00:00:01z", "2026-01-01t00:00:01.0000000004Z"]
)
def test_times_are_read_in_utc(member, ts):
    write(member, [{"ts": ts, "message": "m"}])
    assert read(member)[0]["ts"] == at(1)


@pytest.mark.parametrize("ts", ["9999-01-01T00:00:00Z", "0001-01-01T00:00:00Z", "2200-01-01T00:00:00Z"])
def test_an_unlikely_time_becomes_the_time_of_receipt(member, ts):
    write(member, [{"ts": ts, "message": "m"}])
    [line] = read(member, since="1m")
    assert line["attributes"] == {"original_ts": ts}


def test_a_clock_15_minutes_off_keeps_its_times(member):
    stamps = [(timezone.now() + timedelta(minutes=m)).strftime("%Y-%m-%dT%H:%M:%S.%f000Z") for m in (-15, 15)]
    write(member, [{"ts": ts, "message": "m"} for ts in stamps])
    assert [line["ts"] for line in read(member)] == stamps


@pytest.mark.parametrize(
    "bad, named",
    [
        (b"not json", "JSON"),
        (b"[1]", "object"),
        (b'{"message": 5}', "message"),
        (b'{"kind": "other"}', "kind"),
        (b'{"stream": "stdin"}', "stream"),
        (b'{"ts": "yesterday"}', "ts"),
        (b'{"ts": "2026-01-01T00:00:00"}', "zone"),
        (b'{"status": 1000}', "status"),
        (b'{"bytes": -1}', "bytes"),
        (b'{"attributes": 1}', "attributes"),
        (b'{"duration_ms": NaN}', ""),
        (b'{"a":' + b"[" * 100_000, "nested"),
        (b'{"attributes":{"a":' + b"[" * 99 + b"]" * 99 + b"}}", "nested"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_line_is_named_and_the_rest_are_kept(member, bad, named):
    answer = write(member, b'{"message": "a"}\n' + bad + b'\n{"message": "b"}\n')
    assert (answer["accepted"], answer["dropped"], answer["reasons"]) == (2, 1, {"invalid": 1})
    assert answer["errors"][0]["line"] == 2
    assert named in answer["errors"][0]["message"]
    assert messages(member) == ["a", "b"]


def test_a_nan_in_attributes_does_not_cost_the_line(member):
    write(member, [{"message": "m", "loss": float("nan")}])
    assert read(member)[0]["attributes"] == {"loss": "NaN"}


ANY_LINE = st.fixed_dictionaries(
    {"ts": st.just(at(1)), "kind": st.just("request")},
    optional={
        **dict.fromkeys(("message", "path", "instance"), st.text()),
        "duration_ms": st.floats(0, 1e15),
        "bytes": st.integers(0, 2**63 - 1),
        "truncated": st.booleans(),
        "attributes": st.dictionaries(st.text(), JSON, min_size=1, max_size=2),
        "wake": JSON,
    },
)


@hypothesis_settings(max_examples=30)
@given(lines=st.lists(ANY_LINE, min_size=1, max_size=4))
def test_any_line_survives_a_batch_and_a_block(project, lines):
    log = catalog.app_log(applications.ensure_app(project, uuid.uuid4().hex))
    App.objects.update(log_mask_secrets=False)
    ingest.append_ndjson(policy.of_log(log), ndjson(lines).encode())
    assert [bare(line) for line in query.read(log)] == lines
    compaction.compact(log.id)
    assert [bare(line) for line in query.read(log)] == lines


def test_blank_lines_count_in_line_numbers(member):
    assert write(member, b'\n\n{"kind": "x"}\n{"message": "a"}')["errors"][0]["line"] == 3


def test_a_file_saved_on_windows(member):
    assert write(member, b'\xef\xbb\xbf{"message": "a"}\r\n\r\n{"message": "b", "kind": "OUTPUT"}\r\n') == {
        "accepted": 2,
        "dropped": 0,
    }
    assert messages(member) == ["a", "b"]
    assert write(member, b"") == {"accepted": 0, "dropped": 0}


@pytest.mark.parametrize(
    "raw, text",
    [(b"\\u0000", "\0"), (b"\0", "\0"), (b"\\ud800", "\ufffd"), (b"\\udc00", "\ufffd"), (b"\xff", "\ufffd")],
)
def test_broken_text_is_repaired(member, raw, text):
    write(member, b'{"message": "a%bz"}\n{"message": "fine"}\n' % raw)
    assert write(member, b'{"message": "key", "k%b": 1}' % raw)["accepted"] == 1
    assert messages(member) == [f"a{text}z", "fine", "key"]
    assert read(member)[2]["attributes"] == {f"k{text}": 1}
    assert messages(member, contains=f"a{text}") == [f"a{text}z"]
    assert member.get(f"{LOG}?contains=%FF&instance=%00&path=%ED%A0%80").status_code == 200


def test_a_long_line_is_cut_at_a_character(member):
    Plan.objects.update(max_line_bytes=100)
    write(member, ["a" + "é" * 100, "short", {"message": "m", "big": "x" * 2000}])
    long, short, attributes = read(member)
    assert (long["message"], long["truncated"]) == ("a" + "é" * 49, True)
    assert "truncated" not in short
    assert attributes["truncated"]


def test_gzip_and_its_limits(member):
    assert (
        post(member, gzip.compress(ndjson(["a"]).encode()), Content_Encoding="gzip").json()["accepted"] == 1
    )
    bomb = gzip.compress(b" " * (bodies.MAX_BYTES + 1), 1)
    assert post(member, bomb, Content_Encoding="gzip").status_code == 413
    assert post(member, b"{}\n" * (bodies.MAX_LINES + 1)).status_code == 413
    assert post(member, b"plain", Content_Encoding="gzip").status_code == 400
    assert messages(member) == ["a"]


def test_an_idempotency_key_lasts_a_day_for_each_log(member, project):
    first = post(member, b'{"message": "a"}\nbad', Idempotency_Key="k\xff").json()
    assert post(member, b'{"message": "a"}\nbad', Idempotency_Key="k\xff").json() == first
    assert post(member, ["b"], Idempotency_Key="k\xff").status_code == 409
    applications.create_app(project, "web", actor=SYSTEM)
    assert post(member, ["b"], "/v1/apps/web/logs", Idempotency_Key="k\xff").status_code == 200
    with time_machine.travel(timezone.now() + timedelta(hours=25)):
        assert post(member, ["c"], Idempotency_Key="k\xff").status_code == 200
        assert messages(member) == ["a", "c"]


def test_a_nearly_full_disk_refuses_writes_and_serves_reads(member, settings):
    write(member, ["a"])
    settings.MIN_FREE_DISK_BYTES = 2**62
    refused = post(member, ["b"])
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "disk_full")
    assert refused["Retry-After"]
    assert messages(member) == ["a"]


def test_scopes_and_projects(reader, outsider):
    assert post(reader, ["a"]).status_code == 403
    assert reader.delete(f"{LOG}?before=1s").status_code == 403
    assert post(outsider, ["a"]).status_code == outsider.get(LOG).status_code == 404


def test_command_output_is_in_no_apps_log(member, outsider, project, session):
    url = f"/v1/sandboxes/{session.id}/exec/%s/output"
    token = key_client(project, ["write"], session=session)
    write(token, ["main"], url % "exe-start")
    write(member, ["other"], url % "build")
    assert (messages(member, url % "exe-start"), messages(member, url % "build")) == (["main"], ["other"])
    assert read(member) == read(member, "/v1/logs") == []
    assert member.get(url % "never").status_code == outsider.get(url % "build").status_code == 404
    assert token.get(url % "build").status_code == token.delete(url % "build").status_code == 403
    assert post(token, ["a"]).status_code == 403
    second = project.sessions.create(mode="none")
    assert post(token, ["a"], f"/v1/sandboxes/{second.id}/exec/exe-start/output").status_code == 403


@pytest.mark.parametrize("odd", [b"", b"bad\n"])
def test_many_logs_in_one_write(project, app, odd, django_assert_max_num_queries):
    logs = [catalog.app_log(applications.ensure_app(project, f"a{n}")) for n in range(30)]
    writes = [(log, ndjson([f"{log.id}.0", f"{log.id}.1"]).encode() + odd) for log in logs]
    with django_assert_max_num_queries(4):
        outcomes = ingest.append_many(
            [*writes, (1, b'{"message": "gone"}'), (logs[0], b"{}"), (logs[1], b"")]
        )
    assert [outcome.accepted for outcome in outcomes] == [2] * 30 + [0, 1, 0]
    assert [line["message"] for line in query.read(logs[0])] == [f"{logs[0].id}.0", f"{logs[0].id}.1", ""]
    assert [line["message"] for line in query.read(logs[-1])] == [f"{logs[-1].id}.0", f"{logs[-1].id}.1"]


def test_tables_and_dicts(app):
    log = catalog.app_log(app)
    ingest.append(log, pa.table({"message": ["table"], "ts": pa.array([5], pa.timestamp("ns", "UTC"))}))
    ingest.append(log, [{"message": "dict\ud800", "ts": 6}])
    ingest.platform_line(app, "export.dropped", destination="d", lines=2)
    table, written, platform = query.read(log)
    assert (table["message"], written["message"]) == ("table", "dict\ufffd")
    assert written["ts"] == "1970-01-01T00:00:00.000000006Z"
    assert (platform["event"], platform["destination"], platform["lines"]) == ("export.dropped", "d", 2)


def test_every_request_is_seen_before_sampling(member, app):
    applications.update_app(app, {"request_sample_rate": 0}, actor=SYSTEM)
    seen = []

    def receive(lines, rows, apps, sources, **_):
        seen.extend(zip([apps[at] for at in sources], lines["status"].take(rows).to_pylist(), strict=True))

    signals.requests_seen.connect(receive)
    try:
        answer = write(member, [REQUEST, "output", REQUEST | {"status": 503}])
    finally:
        signals.requests_seen.disconnect(receive)
    assert answer["reasons"] == {"sampled": 1}
    assert seen == [(app.id, 200), (app.id, 503)]
    assert [line["status"] for line in read(member, kind="request")] == [503]


@hypothesis_settings(max_examples=25)
@given(writes=st.lists(st.lists(st.lists(ANY_LINE, max_size=3), min_size=2, max_size=2), max_size=3))
def test_batches_cut_from_one_write_are_read_with_those_of_others(project, writes):
    apps = [applications.create_app(project, f"a{uuid.uuid4().hex}", actor=SYSTEM) for _ in range(3)]
    first, second, alone = map(catalog.app_log, apps)
    for ones, twos in writes:
        ingest.append_many([(second, twos), (first, ones), (second, ones)])
        for line in twos + ones:
            ingest.append(alone, [line])
    assert [*map(bare, query.read(second))] == [*map(bare, query.read(alone))]
    assert len(query.read(first)) == sum(len(ones) for ones, _ in writes)


def test_lines_keep_their_numbers_through_a_long_body(member, monkeypatch):
    monkeypatch.setattr("logs.ndjson._STEP_BYTES", 60)
    lines = [{"message": str(number), "ts": at(number)} for number in range(1, 41)]
    lines[11]["ts"], lines[22]["status"], lines[30]["level"] = "noon", "ok", "info"
    answer = write(member, ndjson(lines).encode().replace(b'{"message": "7"', b'\n{"message": "7"').strip())
    assert [error["line"] for error in answer["errors"]] == [13, 24]
    assert messages(member) == [str(number) for number in range(1, 41) if number not in (12, 23)]


def test_text_under_a_null_is_not_stored(app):
    texts = pa.array(["one", "hidden", "three"])
    masked = pa.Array.from_buffers(pa.string(), 3, [pa.py_buffer(bytes([0b101])), *texts.buffers()[1:]])
    log = catalog.app_log(app)
    ingest.append(log, pa.table({"path": masked}))
    assert [line.get("path") for line in query.read(log)] == ["one", None, "three"]


def test_a_huge_instance_name_over_the_rate_limit_is_cut_in_its_gap(member):
    Plan.objects.update(lines_per_second=1)
    assert write(member, [{"instance": "n" * 70_000, "message": "m"}] * 2)["reasons"] == {"rate_limited": 1}
    assert [len(line["instance"]) for line in read(member)] == [1024, 1024]


@pytest.mark.parametrize("rest", [b"\n", b'{"attributes":\n{"a": 1}}\n'])
def test_two_objects_on_a_line_are_refused_whatever_follows(member, rest):
    answer = write(member, b'{"message": "a"}{"message": "b"}\n' + rest)
    assert (answer["accepted"], answer["errors"][0]["line"]) == (0, 1)


def test_one_write_to_hundreds_of_logs_numbers_each_by_itself(project):
    logs = [catalog.app_log(applications.ensure_app(project, f"a{n}")) for n in range(120)]
    for _ in range(2):
        ingest.append_many([(log, [{"message": str(log.id)}] * (1 + n % 3)) for n, log in enumerate(logs)])
    for n, log in enumerate(logs):
        assert [line["message"] for line in query.read(log)] == [str(log.id)] * 2 * (1 + n % 3)
        assert query.window_of(log.id).ceiling == 2 * (1 + n % 3)
