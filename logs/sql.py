"""SQL that several modules share."""

from core.sql import Statement, array, bigints, rows

__all__ = ["Statement", "array", "bigints", "rows"]

# From `logs_log log` to its app or its session, and on to its plan.
LOG_TO_OWNER = """
    logs_log log
    LEFT JOIN core_app app ON app.id = log.app_id
    LEFT JOIN core_session session ON session.id = log.session_id
"""
PROJECT_TO_PLAN = """
    JOIN core_account account ON account.id = project.account_id
    JOIN core_plan plan ON plan.name = account.plan_id
"""
LOG_TO_PLAN = f"""
    {LOG_TO_OWNER} JOIN core_project project ON project.id = coalesce(app.project_id, session.project_id)
    {PROJECT_TO_PLAN}
"""
RETENTION_DAYS = "least(app.log_retention_days, plan.log_retention_days)"
