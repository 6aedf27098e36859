from django.conf import settings

from core.schedule import every
lazy from diagnostics.alerts import evaluation


@every(min(max(settings.SAMPLE_INTERVAL, 5), 15))
def evaluate() -> None:
    evaluation.evaluate_all()


@every(3600)
def expire() -> None:
    evaluation.expire()
