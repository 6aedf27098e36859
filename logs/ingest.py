"""Every way of writing lines. Each returns once they are stored, in the caller's transaction if any."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any
from uuid import UUID

import msgspec
import numpy as np
import pyarrow as pa
from django.db import transaction
from django.utils import timezone
from msgspec.structs import asdict

from core.errors import Conflict, Unavailable
from core.models import App
from logs import catalog, disk, parsing, sql, wakeups
from logs.admission import REQUEST, Admission
from logs.models import RECEIPT_LIFE, Log, Receipt, Usage
from logs.parsing import Source
from logs.policy import Policy, policies, review_account
from logs.signals import keeping_changed, lines_stored, requests_seen
from logs.writing import Write

# An answer counts every bad line, and names this many.
MAX_ERRORS = 100

_USE_ALLOWANCE = """
    INSERT INTO logs_allowance AS used (account_id, day, bytes) VALUES (%(account)s, %(day)s, %(bytes)s)
    ON CONFLICT (account_id) DO UPDATE SET day = excluded.day,
        bytes = excluded.bytes + CASE WHEN used.day = excluded.day THEN used.bytes ELSE 0 END
    RETURNING bytes
"""


class Outcome(msgspec.Struct, gc=False):
    accepted: int = 0
    dropped: int = 0
    reasons: dict[str, int] = {}
    errors: list[dict[str, Any]] = []


def append(log: Log, lines: Sequence[dict[str, Any]] | pa.Table) -> Outcome:
    return append_many([(log, lines)])[0]


def append_ndjson(policy: Policy, body: bytes, *, idempotency_key: str | None = None) -> Outcome:
    if idempotency_key is None:
        return _append([policy], [body])[0]
    key, digest = (hashlib.sha256(part).digest() for part in (idempotency_key.encode(errors="replace"), body))
    with transaction.atomic():
        # A concurrent repeat waits here until the first has committed.
        receipt, new = Receipt.objects.get_or_create(
            log_id=policy.log_id, key_digest=key, defaults={"body_digest": digest, "answer": {}}
        )
        if not new and receipt.created_at > timezone.now() - RECEIPT_LIFE:
            if bytes(receipt.body_digest) != digest:
                raise Conflict("This Idempotency-Key was used with another body.", param="Idempotency-Key")
            return Outcome(**receipt.answer)
        outcome = _append([policy], [body])[0]
        receipt.body_digest, receipt.answer, receipt.created_at = digest, asdict(outcome), timezone.now()
        receipt.save()
    return outcome


def append_many(writes: Sequence[tuple[Log | int, Source]], *, from_node: bool = False) -> list[Outcome]:
    """Stores all or none. Lines for a log that has been deleted are ignored.

    A node may be sending its backlog, so its lines meet the rate limit by their own times.
    """
    ids = [log if isinstance(log, int) else log.id for log, _ in writes]
    known = policies(set(ids))
    sources = [source for id, (_, source) in zip(ids, writes, strict=True) if id in known]
    outcomes = iter(_append([known[id] for id in ids if id in known], sources, from_node) if known else ())
    return [next(outcomes) if id in known else Outcome() for id in ids]


def _append(rules: list[Policy], sources: list[Source], from_node: bool = False) -> list[Outcome]:
    disk.require_space()
    write = Write(time.time_ns())
    parsed = parsing.parse(sources, write.received)

    admission = Admission(parsed, rules)
    write.riders += _tell_of_requests(admission)
    admission.apply_settings()
    admission.limit_rate(None if from_node else write.received)
    admission.mask()
    admission.cut()
    if from_node:
        admission.count_gaps()
    write.add(
        parsed.lines, parsed.sources, admission.printed, [(p.log_id, p.for_good) for p in rules], counted=True
    )
    for source, gap in admission.gaps:
        _add_platform_line(write, rules[source].log_id, rules[source].for_good, "logs.gap", gap)
    outcomes = [Outcome() for _ in rules]
    kept_bytes = _account(write, admission, outcomes)

    # Most writes are one statement, which needs no transaction around it.
    alone = len(rules) == 1 and not (kept_bytes or admission.open_keys or rules[0].is_news)
    with nullcontext() if alone else transaction.atomic(savepoint=False):
        _use_allowances(kept_bytes)
        announce_keeping(rules)
        if _store(write, rules) < len(write.logs):
            raise Unavailable("A log was deleted or moved during this write. Try again.")
        for log_id, labels in admission.open_keys.items():
            Log.objects.filter(id=log_id).update(open_keys=labels)
    return outcomes


@transaction.atomic(savepoint=False)
def platform_line(owner: App | Log, event: str, **fields: Any) -> None:
    """A line of Sandscope's own. No setting drops it, and it is not counted as printed."""
    log = catalog.app_log(owner) if isinstance(owner, App) else owner
    if known := policies([log.id]):
        write = Write(time.time_ns())
        _add_platform_line(write, log.id, known[log.id].for_good, event, fields)
        _store(write, known.values())


def _tell_of_requests(admission: Admission) -> list[sql.Statement]:
    parsed, apps = admission.parsed, [policy.app_id for policy in admission.policies]
    wanted = admission.kinds == REQUEST
    if not all(apps):
        wanted &= np.array([app is not None for app in apps])[parsed.sources]
    if not len(rows := wanted.nonzero()[0]):
        return []
    told = {"lines": parsed.lines, "rows": rows, "apps": apps, "sources": parsed.sources[rows]}
    answers: list[Any] = requests_seen.send(Log, **told)
    return [statement for _, statement in answers if statement]


def _account(write: Write, admission: Admission, outcomes: list[Outcome]) -> Counter[tuple[UUID, int]]:
    """Fills in the outcomes and the write's usage. Returns the bytes kept, by account and its daily limit."""
    parsed, rules = admission.parsed, admission.policies
    for source, number, message in sorted(parsed.problems):
        admission.dropped[source, "invalid"][0] += 1
        if len(outcomes[source].errors) < MAX_ERRORS:
            outcomes[source].errors.append({"line": number, "message": message})
    for (source, reason), (lines, size) in admission.dropped.items():
        write.count(rules[source].log_id, Usage.Fate.DROPPED.value, reason, lines, size)
        if lines:
            outcomes[source].dropped += lines
            outcomes[source].reasons[reason] = lines
    counts = np.bincount(parsed.sources, minlength=len(rules)).tolist()
    sizes = np.bincount(parsed.sources, admission.printed, len(rules)).astype(np.int64).tolist()
    kept_bytes: Counter[tuple[UUID, int]] = Counter()
    for policy, outcome, lines, size in zip(rules, outcomes, counts, sizes, strict=True):
        outcome.accepted = lines
        if lines and policy.reason:
            write.count(policy.log_id, Usage.Fate.NOT_KEPT.value, policy.reason, lines, size)
        if size and policy.daily_bytes is not None and policy.for_good:
            kept_bytes[policy.account_id, policy.daily_bytes] += size
    return kept_bytes


def _use_allowances(kept_bytes: Counter[tuple[UUID, int]]) -> None:
    for (account, limit), size in sorted(kept_bytes.items()):
        [(used,)] = sql.rows(
            _USE_ALLOWANCE, {"account": account, "day": timezone.now().date(), "bytes": size}
        )
        if used >= limit:
            transaction.on_commit(partial(review_account, account), robust=True)


def announce_keeping(rules: list[Policy]) -> None:
    """Writes `logs.keep_off` or `logs.keep_on` where that has changed. Call it in a transaction."""
    changed = {policy.log_id: policy for policy in rules if policy.is_news}
    if not changed:
        return
    # All of them first, in the order in which every writer locks logs.
    locked = Log.objects.filter(id__in=[policy.log_id for policy in rules]).order_by("id")
    announced = dict(locked.select_for_update(no_key=True).values_list("id", "keep_reason"))
    for _, policy in sorted(changed.items()):
        if announced.get(policy.log_id) != policy.announced_reason:
            continue
        Log.objects.filter(id=policy.log_id).update(keep_reason=policy.reason)
        write = Write(time.time_ns())
        event, fields = (
            ("logs.keep_off", {"reason": policy.reason}) if policy.reason else ("logs.keep_on", {})
        )
        _add_platform_line(write, policy.log_id, True, event, fields)
        _store(write, [policy])
        keeping_changed.send(Log, log_id=policy.log_id, app_id=policy.app_id, reason=policy.reason)


def _add_platform_line(write: Write, log_id: int, kept: bool, event: str, fields: dict[str, Any]) -> None:
    line = fields | {"kind": "platform", "event": event}
    parsed = parsing.parse([[line]], write.received, details=frozenset(line))
    if parsed.problems:
        raise ValueError(parsed.problems[0][2])
    write.add(parsed.lines, parsed.sources, np.zeros(1, np.int64), [(log_id, kept)])


def _store(write: Write, rules: Iterable[Policy]) -> int:
    """Returns how many of the logs were still there."""
    projects = {policy.project_id.int: policy.project_id for policy in rules}.values()
    if heads := write.store():
        wakeups.lines_added(heads)
        lines_stored.send(Log, projects=projects)
    return len(heads)
