from django.conf import settings

from core.schedule import every


@every(min(max(settings.SAMPLE_INTERVAL, 5), 15))
def evaluate() -> None:
    from diagnostics.alerts import evaluation  # Beat imports this module too, and needs none of that.

    evaluation.evaluate_all()


@every(3600)
def expire() -> None:
    from diagnostics.alerts import evaluation

    evaluation.expire()
