"""Whatever order and types a block stores, it gives back the lines that it was given."""

import random
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logs import compaction, ingest, layout, query, uuids
from logs.filters import LogFilter
from logs.models import Block

ID = "0f8fad5b-d9cb-469f-a165-70867728950e"


def stored():
    return pq.read_table(pa.BufferReader(bytes(Block.objects.get().data)))


def test_formats_are_stored_together_and_read_in_time_order(app, monkeypatch):
    monkeypatch.setattr(layout, "GROUP_LINES", 100)
    chance = random.Random(3)
    texts = [f"{chance.choice(['{', 'level=', 'é', ''] * 9 + ['#'])}{n}" for n in range(500)]
    lines = [{"ts": 1 + n // 3, "message": text} for n, text in enumerate(texts)]
    ingest.append(app.log, lines[249:])
    ingest.append(app.log, lines[:249])
    compaction.compact(app.log.id)

    first = stored()["message"].to_pylist()[:100]
    assert sorted(first) == sorted(texts[:100])
    braces = [row for row, text in enumerate(first) if text.startswith("{")]
    assert braces == list(range(braces[0], braces[-1] + 1))

    def texts_of(found):
        return [line["message"] for line in found]

    for count in (1, 7, 100, 101, 499):
        assert texts_of(query.read(app.log, limit=count)) == texts[:count]
        assert texts_of(query.tail(app.log, n=count)) == texts[-count:]
    assert texts_of(query.tail(app.log, LogFilter(contains="7"), n=9)) == [t for t in texts if "7" in t][-9:]
    assert texts_of(query.read(app.log, LogFilter(since=11, until=41), limit=50)) == texts[30:80]


@pytest.mark.parametrize(
    "other",
    [
        None,
        ID[::-1],
        ID.upper(),
        ID.replace("-", "0"),
        ID.replace("f", "g"),
        "é" + ID[2:],
        ID + "0",
        "r1",
        "",
    ],
)
def test_request_ids_take_16_bytes_only_if_all_are_uuids(app, other):
    ids = [ID, None, str(uuid.UUID(int=0)), other]
    ingest.append(app.log, [{"kind": kind, "request_id": id} for id in ids for kind in ("request", "output")])
    compaction.compact(app.log.id)
    assert {it.name: it.type for it in stored().schema if it.name.startswith("request")} == (
        {"request_uuid": pa.uuid()} if other is None else {"request_id": pa.string()}
    )
    assert [line.get("request_id") for line in query.read(app.log)][::2] == ids
    assert query.count(app.log, LogFilter(request_id=ID)) == 2

    # It is merged with a block of the other sort.
    ingest.append(app.log, [{"kind": "request", "request_id": "r2"}])
    compaction.compact(app.log.id)
    assert [line.get("request_id") for line in query.read(app.log)][::2] == [*ids, "r2"]


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.none() | st.uuids().map(str), min_size=1), st.integers(0, 3))
def test_uuids_come_back_as_they_were(ids, skipped):
    column = pa.array([None] * skipped + ids, pa.string())[skipped:]
    packed = uuids.from_text(column)
    assert packed.to_pylist() == [id and uuid.UUID(id) for id in ids]
    assert uuids.to_text(packed[1:]).to_pylist() == ids[1:]
