from core.schedule import every
from telemetry.traces import store


@every(900)
def expire_spans() -> None:
    store.expire_spans()
