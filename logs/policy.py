"""What an app's settings and its account's plan say about the lines written now."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

import msgspec
from django.db import transaction
from django.utils import timezone

from core import billing
from core.errors import NotFound
from core.models import Account, App, Charge, Key
from logs import catalog, sql
from logs.models import Allowance, Log
lazy from logs import ingest

SETTING = "setting"
OVER_PLAN = "over_plan"


class Policy(msgspec.Struct, gc=False):
    log_id: int
    app_id: UUID | None
    project_id: UUID
    account_id: UUID
    read_output: bool
    mask_secrets: bool
    request_sample_rate: float
    request_keep_errors: bool
    max_line_bytes: int
    lines_per_second: int | None
    daily_bytes: int | None
    open_keys: list[str] | None
    # Why lines are not kept for good: as the log last said, and now. Empty if they are.
    announced_reason: str
    reason: str

    @property
    def for_good(self) -> bool:
        return not self.reason

    @property
    def is_news(self) -> bool:
        return self.reason != self.announced_reason


# Logs with the same settings come as one row, so that a thousand cost little more than one.
_POLICIES = f"""
    SELECT logs, apps, project.id, account_id, log_output IS NOT FALSE, log_mask_secrets IS NOT FALSE,
        coalesce(request_sample_rate, 1), request_keep_errors IS NOT FALSE,
        max_line_bytes, lines_per_second, log_daily_bytes, open_keys, keep_reason,
        CASE WHEN NOT log_keep THEN '{SETTING}'
            WHEN log_daily_bytes IS NULL AND log_included_gb_months IS NULL THEN '' END
    FROM (
        SELECT array_agg(log.id) AS logs, array_agg(log.app_id) AS apps,
            coalesce(app.project_id, session.project_id) AS project_id,
            app.log_output, app.log_mask_secrets, app.request_sample_rate, app.request_keep_errors,
            app.log_keep, nullif(log.open_keys, '[]') AS open_keys, log.keep_reason
        FROM {sql.LOG_TO_OWNER} WHERE {{}} GROUP BY 3, 4, 5, 6, 7, 8, 9, 10
    ) alike JOIN core_project project ON project.id = alike.project_id {sql.PROJECT_TO_PLAN}
"""
_BY_ID = _POLICIES.format("log.id = ANY(%s::bigint[])")
_BY_NAME = _POLICIES.format(catalog.KEYS_APP)


def policies(log_ids: Iterable[int]) -> dict[int, Policy]:
    """A log that has been deleted is left out."""
    return _from_rows(sql.rows(_BY_ID, [sql.array(log_ids)]))


def of_log(log: Log) -> Policy:
    if found := policies([log.id]):
        return found[log.id]
    raise NotFound("This log has been deleted.")


def with_key(secret: str, app: str) -> tuple[Key | None, Policy | None]:
    """A key, and the policy of its project's app if that has a log."""
    key, row = catalog.key_and(secret, app, _BY_NAME)
    return key, next(iter(_from_rows([row]).values())) if row else None


def _from_rows(rows: list[tuple[Any, ...]]) -> dict[int, Policy]:
    found: dict[int, Policy] = {}
    for logs, apps, *shared in rows:
        found |= {log: Policy(log, app, *shared) for log, app in zip(logs, apps, strict=True)}
    if metered := [policy for policy in found.values() if policy.reason is None]:
        accounts = Account.objects.select_related("plan").filter(id__in={p.account_id for p in metered})
        reasons = {account.id: OVER_PLAN if over_plan(account) else "" for account in accounts}
        for policy in metered:
            policy.reason = reasons[policy.account_id]
    return found


def policy_for(app: App) -> Policy:
    return of_log(catalog.app_log(app))


def over_plan(account: Account) -> bool:
    if (daily := account.plan.log_daily_bytes) is not None:
        used = Allowance.objects.filter(account=account, day=timezone.now().date()).first()
        if (used.bytes if used else 0) >= daily:
            return True
    return billing.exhausted(account, Charge.Item.LOGS)


def review(log_ids: Iterable[int]) -> None:
    """Makes these logs say so, if their lines have stopped or started being kept for good."""
    found = policies(log_ids).values()
    if changed := [policy for policy in found if policy.is_news]:
        with transaction.atomic(savepoint=False):
            ingest.announce_keeping(changed)


def review_account(account_id: UUID) -> None:
    """A command's log says nothing until it is next written to, since most never are."""
    review(Log.objects.filter(app__project__account_id=account_id).values_list("id", flat=True))
