from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone


@pytest.fixture
def clock():
    """Stands at noon UTC on the 2nd of a month, until called with the arguments of a `timedelta`."""
    start = (timezone.now() + timedelta(days=32)).replace(day=2, hour=12, minute=0, second=0, microsecond=0)
    with time_machine.travel(start, tick=False) as traveller:
        yield lambda **amount: traveller.shift(timedelta(**amount))


@pytest.fixture
def files(settings, tmp_path):
    """Lists what is in long-term storage, which is this test's own."""
    backend = {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"location": tmp_path}}
    settings.STORAGES = settings.STORAGES | {"default": backend}
    return lambda: sorted(tmp_path.rglob("*.parquet"))
