"""Replaces some of a log's batches and blocks by one block, or by nothing.

Compaction, deletion and retention all come through here. The work is done with no lock held, and the swap
happens only if every input is still there. So none of them can bring back what another removed.
"""

import logging
import time
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from django.db import transaction
from numpy.typing import NDArray

from logs import archive, batches, blocks, due, parts, reader, schema, sql, times, usage
from logs.models import Block, StoredFile
from logs.windows import Window

logger = logging.getLogger(__name__)

# A block goes to long-term storage once it is this large in memory, or has had no new line for an hour.
SEAL_BYTES = 4 * 2**20
# Batches are fetched and joined in steps of this size. All at once would double the memory needed.
_DECODE_BYTES = 2**21


class Piece(NamedTuple):
    first_seq: int
    last_seq: int
    log_id: int
    id: int
    lines: int
    first_ts: int
    last_ts: int
    first_received: int
    last_received: int
    kept: bool
    billed_bytes: int
    raw_bytes: int
    stored_bytes: int
    # None for a batch.
    file: str | None


_COLUMNS = ", ".join(Piece._fields[:-1])
ALL = f"(SELECT {_COLUMNS}, NULL AS file FROM logs_batch UNION ALL SELECT {_COLUMNS}, file FROM logs_block)"
# This takes the log's lock.
_UNBILL = """
    UPDATE logs_log SET billed_bytes = billed_bytes - %s::bigint, billed_moment = billed_moment - %s::numeric,
        evicted_through = greatest(evicted_through, %s::bigint)
    WHERE id = %s::bigint
"""
_REMOVE = f"""
    WITH batches AS (
        DELETE FROM logs_batch WHERE id = ANY(%s::bigint[])
        RETURNING log_id, counted, first_received, lines, billed_bytes
    ), blocks AS (
        DELETE FROM logs_block WHERE id = ANY(%s::bigint[]) RETURNING id
    ), added AS ({usage.ADD.format(rows=usage.IN_BATCHES.format(batches="batches"))})
    SELECT (SELECT count(*) FROM batches) + (SELECT count(*) FROM blocks)
"""
# The ORM would send the sketch as text, in hex.
_FIELDS = [field.attname for field in Block._meta.concrete_fields if not field.primary_key]
_INSERT = f"INSERT INTO logs_block ({', '.join(_FIELDS)}) VALUES ({', '.join(['%b'] * len(_FIELDS))})"


def of_log(log_id: int) -> list[Piece]:
    found = sql.rows(f"SELECT * FROM {ALL} piece WHERE log_id = %(log)s", {"log": log_id})
    return sorted(map(Piece._make, found))


def rewrite(window: Window, run: Sequence[Piece], *, only_if_smaller: bool = False) -> bool:
    """Makes one block of adjacent pieces, less deleted and expired lines. False if it came too late."""
    try:
        lines = _load(run)
    except parts.Moved:
        return False
    kept, received = run[0].kept, schema.integers(lines["received"])
    expired = received < window.expiry(kept)
    gone = expired | reader.deleted(window.hidden, lines.column)
    if only_if_smaller and not gone.any():
        return True
    billed = sum(piece.billed_bytes for piece in run)
    unbilled = billed if gone.all() else min(billed, _printed_bytes(lines, gone))
    now = time.time_ns()
    ended = np.minimum(received[gone] + (now - window.expiry(kept)), now)
    evicted = int(schema.integers(lines["seq"])[expired].max(initial=0))

    block = None
    if not gone.all():
        block = blocks.encode(lines.filter(~gone) if gone.any() else lines)
        block.log_id, block.kept, block.billed_bytes = window.log, kept, billed - unbilled
        if kept and (block.raw_bytes >= SEAL_BYTES or block.last_received < now - due.SEAL_AFTER):
            _seal(block)
    moment = unbilled * (int(ended.mean()) // times.SECOND) if unbilled else 0
    if _swap(run, block, unbilled, moment, evicted):
        return True
    if block and block.file:
        # It may hold lines that the task which came first has deleted, so the next sweep takes it.
        StoredFile.objects.filter(name=block.file).update(attached=True)
    return False


def drop(run: Sequence[Piece], *, evicted: bool, stay: int = times.LATEST) -> bool:
    """Removes whole pieces of one log. None is billed for longer than `stay` after its receipt."""
    now = time.time_ns()
    moment = sum(
        piece.billed_bytes
        * (min((piece.first_received + piece.last_received) // 2 + stay, now) // times.SECOND)
        for piece in run
    )
    last = max(piece.last_seq for piece in run) if evicted else 0
    return _swap(run, None, sum(piece.billed_bytes for piece in run), moment, last)


def _printed_bytes(lines: pa.Table, rows: NDArray[np.bool_]) -> int:
    if not rows.any():
        return 0
    return int(schema.lengths(lines["message"])[rows & schema.flags(pc.equal(lines["kind"], "output"))].sum())


def _load(run: Sequence[Piece]) -> pa.Table:
    tables = []
    for fresh, same in groupby(run, lambda piece: piece.file is None):
        group = list(same)
        if fresh:
            sizes = np.array([piece.raw_bytes for piece in group])
            bounds = schema.split_points(sizes, max_lines=len(group), max_bytes=_DECODE_BYTES)
            tables += [_load_batches(group[start:end]) for start, end in pairwise(bounds)]
            continue
        for piece in group:
            tables += parts.open_blocks({piece.id: piece.file or ""})[piece.id].read_all()
    return pa.concat_tables(tables)


def _load_batches(run: Sequence[Piece]) -> pa.Table:
    data = dict(parts.fetch("logs_batch", [piece.id for piece in run]))
    stored = [batches.Stored(data[p.id], p.raw_bytes, p.lines, p.first_seq, p.first_received) for p in run]
    return pa.table(batches.Batches(stored).read(schema.STORED.names), schema.STORED)


def _seal(block: Block) -> None:
    try:
        block.file, block.data = archive.put(bytes(block.data)), b""
    except Exception as error:
        logger.warning("Long-term storage failed (%s), so a block stays in PostgreSQL.", type(error).__name__)


@transaction.atomic
def _swap(run: Sequence[Piece], block: Block | None, unbilled: int, moment: int, evicted: int) -> bool:
    sql.rows(_UNBILL, [unbilled, moment, evicted, run[0].log_id])
    ids = [sql.array(p.id for p in run if (p.file is None) == fresh) for fresh in (True, False)]
    [(removed,)] = sql.rows(_REMOVE, ids)
    stored = not (block and block.file) or StoredFile.objects.filter(name=block.file).update(attached=True)
    if removed < len(run) or not stored:
        transaction.set_rollback(True)
        return False
    if block:
        sql.rows(_INSERT, [getattr(block, name) for name in _FIELDS])
    return True
