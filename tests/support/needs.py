import os
import shutil
import socket
import time

import pytest


def missing(what):
    """Skips the test, except in CI, which must have everything."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI needs {what}")
    pytest.skip(f"needs {what}")


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or missing(f"{names[0]} on PATH")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(check, timeout=60):
    """Calls `check` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.1)
    return result
