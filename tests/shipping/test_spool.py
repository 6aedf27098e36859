import json
import os
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from telemetry.node.shipping.entries import FORGET, Entry
from telemetry.node.shipping.requests import RequestLines
from telemetry.node.shipping.spool import Spool

LIMIT = 2**14


def entry(source, number, size=200):
    lines = b"%d %s\n" % (number, b"x" * size)
    return Entry(source=source, lines=lines, count=1, since=number, until=number, position=b"%d" % number)


async def drain(spool):
    entries = []
    while spool.unsent_bytes:
        sent, receipt = await spool.oldest()
        entries += sent
        spool.confirm(receipt)
    return entries


async def test_entries_and_positions_survive_a_crash(tmp_path):
    spool = Spool(tmp_path, LIMIT)
    for number in range(30):
        spool.append(entry("a", number))
    reopened = Spool(tmp_path, LIMIT)
    assert (reopened.id, reopened.positions) == (spool.id, {"a": b"29"})
    assert [sent.since for sent in await drain(reopened)] == list(range(30))


async def test_sent_lines_leave_the_disk_and_their_position_stays(tmp_path):
    spool = Spool(tmp_path, LIMIT)
    for sent in (entry("a", 7), entry("b", 8), Entry(source="b", position=FORGET)):
        spool.append(sent)
    await drain(spool)
    spool.tidy()
    assert not any(b"xxx" in file.read_bytes() for file in tmp_path.iterdir())
    assert Spool(tmp_path, LIMIT).positions == {"a": b"7"}


@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: data[:-5] + bytes(500)])
async def test_a_torn_write_takes_back_its_position_too(tmp_path, damage):
    spool = Spool(tmp_path, LIMIT)
    spool.append(entry("a", 1))
    spool.append(entry("a", 2))
    [segment] = tmp_path.glob("*.segment")
    segment.write_bytes(damage(segment.read_bytes()))
    reopened = Spool(tmp_path, LIMIT)
    assert reopened.positions == {"a": b"1"}
    reopened.append(entry("a", 3))
    assert [sent.since for sent in await drain(reopened)] == [1, 3]


async def test_a_flood_becomes_one_gap_and_costs_a_quiet_source_nothing(tmp_path):
    spool = Spool(tmp_path, LIMIT)
    for number in range(500):
        spool.append(entry("loud", number))
        if number % 100 == 0:
            spool.append(entry("quiet", number, size=10))
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < LIMIT * 1.25
    entries = await drain(spool)
    assert [sent.since for sent in entries if sent.source == "quiet"] == [0, 100, 200, 300, 400]
    loud = [sent for sent in entries if sent.source == "loud"]
    [gap] = [sent for sent in loud if sent.gap]
    assert (gap.gap, gap.count) == ("buffer_full", gap.until - gap.since + 1)
    assert [number for sent in loud for number in range(sent.since, sent.until + 1)] == list(range(500))


STEPS = st.sampled_from(["a", "a", "b", "send", "lose the answer", "crash"])


@settings(max_examples=25)
@given(st.lists(st.tuples(STEPS, st.integers(1, 12)), max_size=25))
async def test_each_line_is_stored_or_counted_once(tmp_path_factory, steps):
    folder, printed, accounted, mark = tmp_path_factory.mktemp("spool"), Counter(), Counter(), 0
    spool = Spool(folder, 4096)

    def store(entries):
        nonlocal mark
        for sent in entries:
            if sent.offset > mark:
                accounted[sent.source] += sent.count
                mark = sent.offset

    for step, amount in steps:
        if step == "crash":
            spool = Spool(folder, 4096)
        elif len(step) == 1:
            for _ in range(amount):
                printed[step] += 1
                spool.append(entry(step, printed[step]))
        elif spool.unsent_bytes:
            entries, receipt = await spool.oldest()
            store(entries)
            if step == "send":
                spool.confirm(receipt)
    store(await drain(spool))
    assert accounted == printed
    assert spool.positions == {source: b"%d" % count for source, count in printed.items()}


async def test_request_lines_that_a_full_disk_refuses_leave_a_gap(tmp_path, monkeypatch):
    spool = Spool(tmp_path, LIMIT)
    lines = RequestLines(spool)
    with monkeypatch.context() as full:
        full.setattr(os, "pwrite", lambda *_: 0)
        for _ in range(3):
            lines.add("app", {"status": 500})
            lines.flush()
    lines.add("app", {"status": 200})
    lines.flush()
    gap, kept = await drain(spool)
    assert (gap.source, gap.gap, gap.count) == ("app:app", "buffer_full", 3)
    assert json.loads(kept.lines) == {"status": 200}
