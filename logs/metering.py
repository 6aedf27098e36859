"""Bills kept output by its printed size, for as long as it is kept."""

import time
from decimal import Decimal
from uuid import UUID

from django.db import transaction

from core import billing
from core.models import Account, Charge
from logs import sql

# A month is 30 days.
GB_MONTH = billing.GB * 30 * 86400

_OWED = "log.billed_bytes::numeric * %(now)s - log.billed_moment"
_ACCOUNTS = f"""
    SELECT DISTINCT account.id FROM {sql.LOG_TO_PLAN}
    WHERE {_OWED} > 0 AND (%(all)s OR plan.log_included_gb_months IS NOT NULL)
"""
# A log that was billed past the expiry of its lines owes less than nothing, and that is carried forward.
_SETTLE = f"""
    WITH due AS (
        SELECT log.id, {_OWED} AS owed FROM {sql.LOG_TO_PLAN}
        WHERE account.id = %(account)s AND {_OWED} > 0 ORDER BY log.id FOR NO KEY UPDATE OF log
    ), settled AS (
        UPDATE logs_log SET billed_moment = billed_moment + owed FROM due WHERE due.id = logs_log.id
    )
    SELECT coalesce(sum(owed), 0) FROM due
"""


def meter(*, everyone: bool = True) -> list[UUID]:
    """Bills every account up to now, or only those whose allowance can run out. Returns their ids."""
    now = int(time.time())
    accounts = [id for (id,) in sql.rows(_ACCOUNTS, {"now": now, "all": everyone})]
    for id in accounts:
        with transaction.atomic():
            # The account first, as when an operator changes it.
            account = Account.objects.select_for_update(no_key=True).get(id=id)
            [(byte_seconds,)] = sql.rows(_SETTLE, {"now": now, "account": id})
            billing.meter(account, Charge.Item.LOGS, Decimal(byte_seconds) / GB_MONTH)
    return accounts
