from core.schedule import every
from telemetry.run import sessions


@every(30)
def tidy_runs() -> None:
    sessions.end_abandoned_runs()
    sessions.revoke_spent_tokens()
