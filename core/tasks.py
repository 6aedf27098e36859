from datetime import timedelta

from django.core.management import call_command
from django.utils import timezone

from core.models import Event
from core.schedule import every

EVENT_RETENTION = timedelta(days=90)


@every(3600)
def expire_records() -> None:
    Event.objects.filter(created_at__lt=timezone.now() - EVENT_RETENTION).delete()
    call_command("clearsessions")
