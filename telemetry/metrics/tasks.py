from core.schedule import every
from telemetry.metrics import store


@every(60)
def fold_metrics() -> None:
    store.fold()
