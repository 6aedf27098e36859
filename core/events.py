from typing import Any

from core.models import Event, Project
from core.signals import event_emitted


def emit(project: Project, type: str, data: dict[str, Any]) -> Event:
    """Call it in the transaction of the change that it reports."""
    event = Event.objects.create(project=project, type=type, data=data)
    event_emitted.send(Event, event=event)
    return event
