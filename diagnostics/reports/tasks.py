from core.schedule import every
from diagnostics.reports import metering, milestones


@every(3600)
def expire() -> None:
    milestones.expire()
    metering.expire()
