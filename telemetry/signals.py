from django.dispatch import Signal

# sessions, instances: list[telemetry.figures.Step]; at: datetime, when the sweep began.
# Sent inside the sweep's transaction, so its sessions and instances cannot be deleted meanwhile.
swept = Signal()
