"""Stores what a node ships, each entry once, and only in the logs of its own compute."""

from collections import defaultdict
from typing import Any
from uuid import UUID

import msgspec
from django.db import transaction

from core import sql
from core.models import Node
from core.sessions import lock_compute
from logs import ingest
from telemetry.node.shipping.entries import FORGET, GAP_MESSAGES, Entry, to_stamp
from telemetry.shipments import targets
from telemetry.shipments.targets import Target

_MARK = 'SELECT "offset" FROM shipments_spoolmark WHERE node_id = %s AND spool = %s'
_MOVE_MARK = """
INSERT INTO shipments_spoolmark (node_id, spool, "offset") VALUES (%s, %s, %s)
ON CONFLICT (node_id, spool) DO UPDATE SET "offset" = excluded."offset"
"""
_KEEP_POSITIONS = """
INSERT INTO shipments_sourcemark (node_id, spool, source, position)
SELECT %s, %s, source, decode(position, 'hex') FROM unnest(%s::text[], %s::text[]) AS given (source, position)
ON CONFLICT (node_id, source) DO UPDATE SET spool = excluded.spool, position = excluded.position
"""


@transaction.atomic
def store(node: Node, spool: UUID, entries: list[Entry]) -> list[str]:
    """Returns the sources that have no log here. What they sent is thrown away."""
    # It keeps out a second copy of this shipment, and a registration that would move a container's log.
    lock_compute("docker", node)
    [(mark,)] = sql.rows(_MARK, [node.id, spool]) or [(0,)]
    entries = [entry for entry in entries if entry.offset > mark]
    if not entries:
        return []
    sources = {entry.source for entry in entries}
    found = targets.find(node, sources)
    logs: dict[int, list[bytes]] = defaultdict(list)
    problems, positions = {}, {}
    for entry in entries:
        target = found.get(entry.source)
        if entry.position == FORGET or (target and entry.position):
            positions[entry.source] = entry.position
        if target is None:
            continue
        if entry.lines:
            logs[target.log_id].append(_with_fields(entry.lines, target.origin))
        elif entry.gap:
            logs[target.log_id].append(msgspec.json.encode(gap_line(entry, target)) + b"\n")
        if entry.problem is not None:
            problems[entry.source] = entry.problem

    # Logs are locked before the other rows, as when an app or a node is removed.
    if logs:
        ingest.append_many([(log, b"".join(parts)) for log, parts in logs.items()], from_node=True)
    for source, problem in problems.items():
        if (model := found[source].model) and (id := found[source].compute_id):
            model.objects.filter(id=id).update(log_problem=problem.replace("\0", "")[:255])
    _keep_positions(node, spool, positions)
    sql.rows(_MOVE_MARK, [node.id, spool, max(entry.offset for entry in entries)])
    return sorted(sources - found.keys())


def gap_line(entry: Entry, target: Target) -> dict[str, Any]:
    """It bears the time of the gap's start, which puts it in the lost lines' place."""
    return target.origin | {
        "ts": to_stamp(entry.since),
        "kind": "platform",
        "event": "logs.gap",
        "message": GAP_MESSAGES.get(entry.gap, "Lines were lost."),
        "reason": entry.gap,
        "since": to_stamp(entry.since),
        "until": to_stamp(entry.until),
        "lines": entry.count,
    }


def _with_fields(lines: bytes, fields: dict[str, str]) -> bytes:
    """Adds them to each line without parsing it. In JSON, a newline can only be the end of a line."""
    if not fields:
        return lines
    return (b"\n" + lines).replace(b"\n{", b"\n" + msgspec.json.encode(fields)[:-1] + b",")[1:]


def _keep_positions(node: Node, spool: UUID, latest: dict[str, bytes]) -> None:
    if forgotten := [source for source, position in latest.items() if position == FORGET]:
        node.source_marks.filter(source__in=forgotten).delete()
    if kept := {source: position.hex() for source, position in latest.items() if position != FORGET}:
        sql.rows(_KEEP_POSITIONS, [node.id, spool, sql.array(kept), sql.array(kept.values())])
