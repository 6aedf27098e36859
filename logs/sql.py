"""SQL that several modules share."""

from core.sql import Statement, array, bigints, rows

__all__ = ["LOG_TO_PLAN", "RETENTION_DAYS", "Statement", "array", "bigints", "rows"]

# From `logs_log log` to its app, if it has one, and its plan.
LOG_TO_PLAN = """
    logs_log log
    LEFT JOIN core_app app ON app.id = log.app_id
    LEFT JOIN core_session session ON session.id = log.session_id
    JOIN core_project project ON project.id = coalesce(app.project_id, session.project_id)
    JOIN core_account account ON account.id = project.account_id
    JOIN core_plan plan ON plan.name = account.plan_id
"""
RETENTION_DAYS = "least(app.log_retention_days, plan.log_retention_days)"
