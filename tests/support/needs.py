import os
import random
import shutil
import socket
import time
from contextlib import suppress

import pytest


def missing(what):
    """Skips the test, except in CI, which must have everything."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI needs {what}")
    pytest.skip(f"needs {what}")


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or missing(f"{names[0]} on PATH")


def _own_ports():
    """Below those that the kernel hands out, and none that another test worker gets. Each comes once."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(15_000 + worker, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    return iter(random.Random().sample(ports, len(ports)))


_ports = _own_ports()


def free_port():
    for port in _ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is free.")


def eventually(check, timeout=60):
    """Calls `check` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.1)
    return result
