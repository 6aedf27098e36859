from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError
from django.db import transaction

from destinations.models import Destination, Webhook
from destinations.sealing import Unreadable, seal, unseal


class Command(BaseCommand):
    help = "Encrypts every destination's headers and webhook's secrets again, with the first encryption key."

    def handle(self, *args: Any, **options: Any) -> None:
        done, unreadable = 0, []
        models: list[Any] = [Destination, Webhook]
        for model in models:
            with transaction.atomic():
                for row in model.objects.select_for_update(no_key=True):
                    try:
                        row.sealed = seal(unseal(row.sealed))
                    except Unreadable:
                        unreadable.append(f"{model._meta.verbose_name} {row.project}/{row}")
                    else:
                        row.save(update_fields=["sealed"])
                        done += 1
        self.stdout.write(f"Encrypted {done} with the first key.")
        if unreadable:
            raise CommandError(f"No key in SANDSCOPE_ENCRYPTION_KEYS opens: {', '.join(unreadable)}.")
        if len(settings.ENCRYPTION_KEYS) == 1:
            self.stderr.write(
                "This command was given only one key, so the key has not changed. Before you remove the "
                "old one, run it with SANDSCOPE_ENCRYPTION_KEYS=NEW,OLD."
            )
