"""What an app's settings and its account's plan say about the lines written now."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from core import billing, lookups
from core.errors import NotFound
from core.models import Account, App, Charge, Project
from logs import catalog, sql
from logs.models import Allowance, Log

SETTING = "setting"
OVER_PLAN = "over_plan"


class Policy(NamedTuple):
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


# A plan is looked up once for each project, not for each of a thousand logs.
_POLICIES = f"""
    WITH own AS MATERIALIZED (
        SELECT log.id, log.app_id, coalesce(app.project_id, session.project_id) AS project_id,
            app.log_output, app.log_mask_secrets, app.request_sample_rate, app.request_keep_errors,
            app.log_keep, log.open_keys, log.keep_reason
        FROM {sql.LOG_TO_OWNER} WHERE {{}}
    ), plans AS MATERIALIZED (
        SELECT project.id, account_id, max_line_bytes, lines_per_second, log_daily_bytes,
            log_daily_bytes IS NULL AND log_included_gb_months IS NULL AS unmetered
        FROM core_project project {sql.PROJECT_TO_PLAN}
        WHERE project.id = ANY(ARRAY(SELECT project_id FROM own))
    )
    SELECT own.id, app_id, project_id, account_id, log_output IS NOT FALSE, log_mask_secrets IS NOT FALSE,
        coalesce(request_sample_rate, 1), request_keep_errors IS NOT FALSE,
        max_line_bytes, lines_per_second, log_daily_bytes, nullif(open_keys, '[]'), keep_reason,
        CASE WHEN NOT log_keep THEN '{SETTING}' WHEN unmetered THEN '' END
    FROM own JOIN plans ON plans.id = own.project_id
"""
_BY_ID = _POLICIES.format("log.id = ANY(%s::bigint[])")
_BY_NAME = _POLICIES.format("app.project_id = %s AND app.name = %s")


def policies(log_ids: Iterable[int]) -> dict[int, Policy]:
    """A log that has been deleted is left out."""
    return _read(_BY_ID, sql.array(log_ids))


def of_log(log: Log) -> Policy:
    if found := policies([log.id]):
        return found[log.id]
    raise NotFound("This log has been deleted.")


def of_app_named(project: Project, name: str) -> Policy:
    if "\0" not in name and (found := _read(_BY_NAME, project.id, name)):
        return next(iter(found.values()))
    return policy_for(lookups.get_app(project, name))


def _read(query: str, *parameters: Any) -> dict[int, Policy]:
    found = {row[0]: Policy._make(row) for row in sql.rows(query, parameters)}
    if metered := [policy for policy in found.values() if policy.reason is None]:
        accounts = Account.objects.select_related("plan").filter(id__in={p.account_id for p in metered})
        reasons = {account.id: OVER_PLAN if over_plan(account) else "" for account in accounts}
        found |= {policy.log_id: policy._replace(reason=reasons[policy.account_id]) for policy in metered}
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
        from logs import ingest

        with transaction.atomic(savepoint=False):
            ingest.announce_keeping(changed)


def review_account(account_id: UUID) -> None:
    """A command's log says nothing until it is next written to, since most never are."""
    review(Log.objects.filter(app__project__account_id=account_id).values_list("id", flat=True))
