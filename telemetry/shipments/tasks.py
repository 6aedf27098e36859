from core.schedule import every
from telemetry.shipments import absence


@every(60)
def note_long_absences() -> None:
    absence.note_long_absences()
