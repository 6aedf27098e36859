"""Removes lines for good: those that are deleted, expired, over the size cap, or of a removed instance."""

import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from django.db import transaction

from logs import deletion, due, ingest, parts, pieces, scan, schema, sql, times, windows
from logs.filters import LogFilter
from logs.models import Log, Trim
from logs.pieces import Piece
from logs.windows import Hidden

# Eviction goes a little further than it must, so that it is not needed again at once.
CAP_TARGET = 0.9
_EVICTION_STEP = 10_000


def purge(log_id: int) -> None:
    """Rewrites the pieces that hold deleted lines, and then forgets those deletions."""
    for window in windows.current([log_id]):
        touched = [p for p in pieces.of_log(log_id) if any(_touches(gone, p) for gone in window.hidden)]
        whole = {p for p in touched if any(_covers(gone, p) for gone in window.hidden)}
        done = [not whole or pieces.drop(list(whole), evicted=False)]
        done += [pieces.rewrite(window, [p], only_if_smaller=True) for p in touched if p not in whole]
        if all(done):
            _forget(log_id, window.hidden)


def _touches(gone: Hidden, piece: Piece) -> bool:
    return piece.first_ts < gone.before and piece.first_seq <= gone.through


def _covers(gone: Hidden, piece: Piece) -> bool:
    return piece.last_ts < gone.before and piece.last_seq <= gone.through and gone.instance is None


@transaction.atomic
def _forget(log_id: int, done: Sequence[Hidden]) -> None:
    for log in Log.objects.select_for_update(no_key=True).filter(id=log_id):
        log.hidden = [gone for gone in log.hidden if Hidden(**gone) not in done]
        log.save(update_fields=["hidden"])


def expire(log_id: int) -> None:
    for window in windows.current([log_id]):
        old = [piece for piece in pieces.of_log(log_id) if piece.first_received < window.expiry(piece.kept)]
        if whole := [piece for piece in old if piece.last_received < window.expiry(piece.kept)]:
            pieces.drop(whole, evicted=True, stay=time.time_ns() - window.kept_since)
        for piece in set(old) - set(whole):
            if piece.first_received < window.expiry(piece.kept) - due.EXPIRY_SLACK[piece.kept]:
                pieces.rewrite(window, [piece])


def evict(cap: int) -> None:
    """Drops the pieces received longest ago, whatever their log, and leaves a `logs.gap` in each."""
    excess = due.stored_bytes() - cap * CAP_TARGET
    by_log = defaultdict(list)
    oldest = f"SELECT * FROM {pieces.ALL} piece ORDER BY last_received, last_seq LIMIT {_EVICTION_STEP}"
    for piece in map(Piece._make, sql.rows(oldest)):
        if excess <= 0:
            break
        by_log[piece.log_id].append(piece)
        excess -= piece.stored_bytes
    for log_id, run in by_log.items():
        with transaction.atomic():
            if pieces.drop(run, evicted=True):
                since, until = min(p.first_ts for p in run), max(p.last_ts for p in run)
                _leave_gap(log_id, since, until, sum(piece.lines for piece in run), "size_cap")


def trim(order: Trim) -> None:
    """Keeps the last output of a removed instance, as far as its plan allows."""
    wanted = LogFilter(instance=order.instance, kinds=frozenset({"output"}))
    found = [np.empty((3, 0), np.int64)]
    try:
        for window in windows.current([order.log_id]):
            for table in scan.unordered(
                window._replace(ceiling=order.through), wanted, ("seq", "ts", "message")
            ):
                numbers = [schema.integers(table["seq"]), schema.integers(table["ts"])]
                found.append(np.array([*numbers, schema.lengths(table["message"])]))
    except parts.Moved:
        return
    lines = np.hstack(found)
    sequence, stamps, sizes = lines[:, np.argsort(-lines[0])]
    over = np.cumsum(sizes) > order.keep_bytes
    with transaction.atomic():
        if order.delete()[0] and over.any():
            deletion.hide(order.log_id, times.LATEST, instance=order.instance, through=int(sequence[over][0]))
            since, until = int(stamps[over].min()), int(stamps[over].max())
            _leave_gap(order.log_id, since, until, int(over.sum()), "instance_removed", order.instance)


def _leave_gap(
    log_id: int, since: int, until: int, lines: int, reason: str, instance: str | None = None
) -> None:
    span = {"since": times.to_text(since), "until": times.to_text(until)}
    ingest.platform_line(
        Log(id=log_id), "logs.gap", ts=until, instance=instance, **span, lines=lines, reason=reason
    )
