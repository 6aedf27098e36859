from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from core.home import Home


@contextmanager
def data_lock(home: Home) -> Iterator[bool]:
    """Tries to become the one process that runs servers on this data, and says whether it did."""
    lock = FileLock(home.folder("run") / "up.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        pass
    try:
        yield lock.is_locked
    finally:
        lock.release()
