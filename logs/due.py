"""Finds the logs that background work is due for. It is light to import, as there is often none."""

import time

from logs import sql, times
from logs.windows import BRIEF_STAY

# Batches are merged once there are enough of them, but not amid a burst, when writers need the processor.
ENOUGH_BATCHES = 64
ENOUGH_LINES = 2000
QUIET = 2 * times.SECOND
LONGEST_BURST = 60 * times.SECOND
LONGEST_WAIT = 300 * times.SECOND
SEAL_AFTER = times.HOUR
# Expired lines are hidden at once. A piece that also has others is rewritten after this long.
EXPIRY_SLACK = {True: 6 * times.HOUR, False: times.HOUR // 2}

_NOW = "%(now)s::bigint"
_TO_COMPACT = f"""
    SELECT log_id FROM logs_batch GROUP BY log_id
    HAVING min(first_received) < {_NOW} - {LONGEST_WAIT}
        OR (count(*) >= {ENOUGH_BATCHES} OR sum(lines) >= {ENOUGH_LINES})
        AND (max(last_received) < {_NOW} - {QUIET} OR min(first_received) < {_NOW} - {LONGEST_BURST})
    ORDER BY sum(stored_bytes) DESC
"""
_TO_SEAL = f"""
    SELECT DISTINCT log_id FROM logs_block WHERE file = '' AND kept AND last_received < {_NOW} - {SEAL_AFTER}
"""
_TO_EXPIRE = f"""
    SELECT DISTINCT log.id FROM {sql.LOG_TO_PLAN} JOIN (
        SELECT log_id, kept, min(first_received) AS oldest FROM logs_batch GROUP BY log_id, kept
        UNION ALL SELECT log_id, kept, min(first_received) FROM logs_block GROUP BY log_id, kept
    ) piece ON piece.log_id = log.id
    WHERE {_NOW} - oldest
        > CASE WHEN kept THEN {sql.RETENTION_DAYS}::numeric * {times.DAY} ELSE {BRIEF_STAY} END
"""


def _logs(query: str) -> list[int]:
    return [id for (id,) in sql.rows(query, {"now": time.time_ns()})]


def to_compact() -> list[int]:
    return _logs(_TO_COMPACT)


def to_seal() -> list[int]:
    return _logs(_TO_SEAL)


def to_expire() -> list[int]:
    return _logs(_TO_EXPIRE)


def stored_bytes() -> int:
    """Of all logs, in PostgreSQL and in long-term storage."""
    sums = [f"(SELECT coalesce(sum(stored_bytes), 0) FROM logs_{table})" for table in ("batch", "block")]
    return int(sql.rows(f"SELECT {' + '.join(sums)}")[0][0])
