"""Long-term storage of sealed blocks, through Django's storage API."""

import os
import uuid
from datetime import timedelta
from pathlib import Path

from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, storages
from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from core.errors import Unavailable
from core.storage import may_delete_objects
from logs.models import Block, StoredFile

# A file that no block has named after this long belongs to a compaction that died.
ABANDONED_AFTER = timedelta(minutes=30)


def put(data: bytes) -> str:
    """Call it outside any transaction: the file's record must outlive a failure of what follows."""
    storage, id = storages["default"], uuid.uuid4().hex
    name = f"{id[0]}/{id}.parquet"
    StoredFile.objects.create(name=name)
    storage.save(name, ContentFile(data))
    if isinstance(storage, FileSystemStorage):
        # The database is about to give up its copy.
        path = Path(storage.path(name))
        for written in (path, path.parent, path.parent.parent):
            descriptor = os.open(written, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    return name


def open_file(name: str) -> str | bytes:
    """Its path if it is on this machine, else its bytes. Raises FileNotFoundError if it has been removed."""
    storage = storages["default"]
    if isinstance(storage, FileSystemStorage):
        return storage.path(name)
    try:
        with storage.open(name) as file:
            return file.read()
    except FileNotFoundError:
        raise
    except Exception as error:
        raise Unavailable("Long-term storage is unavailable. Try again shortly.") from error


def sweep() -> None:
    """Removes the files that no block names any more."""
    settled = Q(attached=True) | Q(created_at__lt=timezone.now() - ABANDONED_AFTER)
    unused = StoredFile.objects.filter(settled, ~Exists(Block.objects.filter(file=OuterRef("name"))))
    for file in unused:
        with transaction.atomic():
            if not may_delete_objects():
                return
            # The row's lock settles a race with a compaction that is about to attach this file.
            if StoredFile.objects.filter(name=file.name, attached=file.attached).delete()[0]:
                storages["default"].delete(file.name)
