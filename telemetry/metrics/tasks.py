from core.schedule import every
from telemetry.metrics import store


@every(10)
def fold_metrics() -> None:
    store.fold()


@every(900)
def expire_metrics() -> None:
    store.expire()
