"""Under any mix of writers, late lines, compaction and page sizes, each reader gets each line once."""

import json
import uuid

from hypothesis import given, settings
from hypothesis import strategies as st

from core import applications
from logs import catalog, compaction, follow, ingest, layout, query, sequence
from logs.filters import LogFilter

LINE = st.tuples(st.integers(1, 6), st.sampled_from(["output", "request"]))
STEP = st.one_of(
    st.tuples(st.just("write"), st.lists(st.lists(LINE, min_size=1, max_size=5), min_size=1, max_size=3)),
    st.tuples(st.just("compact"), st.none()),
    st.tuples(st.sampled_from(["page", "follow", "export"]), st.integers(1, 6)),
)


class Readers:
    def __init__(self, log, wanted):
        self.log, self.wanted = log, wanted
        self.seen = {"page": [], "follow": [], "export": []}
        self.cursor, self.standing, self.through = None, query.Reading(log.id).start, 0

    def page(self, size):
        lines = query.read(self.log, self.wanted, self.cursor, size)
        self.cursor = lines[-1]["cursor"] if lines else self.cursor
        return lines

    def follow(self, size):
        step = follow.read_step(self.standing, self.wanted, False, size)
        self.standing = step.cursor
        return [json.loads(line) for line in step.data.splitlines()]

    def export(self, size):
        run = sequence.read_after(self.log, self.through, max_lines=size)
        self.through = run.through
        return run.table.select(["message"]).to_pylist()

    def take(self, name, size):
        lines = getattr(self, name)(size)
        assert len(lines) <= size
        self.seen[name] += [int(line["message"]) for line in lines]
        return lines


@settings(max_examples=40)
@given(steps=st.lists(STEP, min_size=4, max_size=16), kinds=st.sampled_from([None, frozenset({"output"})]))
def test_each_line_once(project, monkeypatch, steps, kinds):
    monkeypatch.setattr(layout, "GROUP_LINES", 3)
    log = catalog.app_log(applications.ensure_app(project, uuid.uuid4().hex))
    readers, written = Readers(log, LogFilter(kinds=kinds)), []
    for action, detail in steps:
        if action == "write":
            writes = []
            for batch in detail:
                numbered = enumerate(batch, len(written))
                writes.append(
                    (log, [{"ts": ts, "kind": kind, "message": str(n)} for n, (ts, kind) in numbered])
                )
                written += batch
            ingest.append_many(writes)
        elif action == "compact":
            compaction.compact(log.id)
        else:
            readers.take(action, detail)
    for name in readers.seen:
        while readers.take(name, 4):
            pass
    matching = [n for n, (_, kind) in enumerate(written) if kinds is None or kind in kinds]
    assert sorted(readers.seen["page"]) == sorted(readers.seen["follow"]) == matching
    assert readers.seen["export"] == list(range(len(written)))
    in_time_order = sorted(matching, key=lambda n: written[n][0])
    assert [int(line["message"]) for line in query.read(log, readers.wanted)] == in_time_order
    assert [int(line["message"]) for line in query.tail(log, readers.wanted, 5)] == in_time_order[-5:]
