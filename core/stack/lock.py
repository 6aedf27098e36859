from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from core.home import Home


@contextmanager
def data_lock(home: Home) -> Iterator[bool]:
    """Tries to become the one process that runs servers on this data, and says whether it did."""
    lock = FileLock(home.folder("run") / "up.lock", blocking=False)
    with suppress(Timeout):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        lock.release()
