"""Merges batches, and small blocks, into larger blocks."""

import logging
import time
from collections.abc import Iterator
from itertools import groupby

from core.errors import Unavailable
from logs import due, pieces, times, windows
from logs.pieces import Piece

logger = logging.getLogger(__name__)

# A block is built in memory, and deleting one line rewrites it.
MAX_BLOCK_LINES = 2**18
MAX_BLOCK_BYTES = 64 * 2**20
# A block this small costs less to merge again than to keep apart.
TINY_BYTES = 256 * 1024


def compact(log_id: int) -> int:
    """Returns the stored size of the batches that it replaced."""
    freed = 0
    for window in windows.current([log_id]):
        for run in _runs(pieces.of_log(log_id)):
            if _rewrite(window, run):
                freed += sum(piece.stored_bytes for piece in run if piece.file is None)
    return freed


def _rewrite(window: windows.Window, run: list[Piece]) -> bool:
    try:
        return pieces.rewrite(window, run)
    except Unavailable as error:
        # A sealed block cannot be read now. The batches after it need not wait for that.
        logger.warning("%s", error.message)
        sealed = max(at for at, piece in enumerate(run) if piece.file)
        return sealed + 1 < len(run) and pieces.rewrite(window, run[sealed + 1 :])


def _runs(found: list[Piece]) -> Iterator[list[Piece]]:
    """A run stays within one day of receipt, so that retention mostly drops blocks whole."""
    overdue = time.time_ns() - due.SEAL_AFTER
    for _, alike in groupby(found, lambda piece: (piece.kept, piece.first_received // times.DAY)):
        for run in _merged(list(alike)):
            first = run[0]
            unsealed = first.file == "" and first.kept and first.last_received < overdue
            if len(run) > 1 or first.file is None or unsealed:
                yield run


def _merged(alike: list[Piece]) -> list[list[Piece]]:
    """A block joins what follows it only once that is as large, so a line is rewritten few times."""
    runs: list[list[Piece]] = []
    sizes: list[tuple[int, int]] = []
    for piece in alike:
        runs.append([piece])
        sizes.append((piece.lines, piece.raw_bytes))
        while len(runs) > 1:
            (lines, size), (next_lines, next_size) = sizes[-2:]
            rewritten_anyway = len(runs[-2]) > 1 or runs[-2][0].file is None
            fits = lines + next_lines <= MAX_BLOCK_LINES and size + next_size <= MAX_BLOCK_BYTES
            if not (fits and (rewritten_anyway or size <= max(next_size, TINY_BYTES))):
                break
            runs[-2] += runs[-1]
            del runs[-1]
            sizes[-2:] = [(lines + next_lines, size + next_size)]
    return runs
