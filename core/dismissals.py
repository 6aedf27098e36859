from django.db.models import QuerySet

from core.models import Allocation, Dismissal, Instance


def dismiss(compute: QuerySet[Allocation] | QuerySet[Instance]) -> None:
    """Keeps discovery from bringing back what is about to be deleted."""
    found = compute.exclude(native_id="").values("provider_type", "node_id", "native_id")
    Dismissal.objects.bulk_create([Dismissal(**row) for row in found], ignore_conflicts=True)
