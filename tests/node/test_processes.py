import os
import signal
import subprocess
import sys

import psutil
import pytest

from telemetry.node.processes import ProcessReader, process_id
from telemetry.node.protocol import Target

# Each step waits for a line, and says when it is done.
PRELUDE = """
import os, signal, time
def burn():
    while time.process_time() < 0.2: pass
def step():
    print(flush=True)
    os.read(0, 1)
"""


@pytest.fixture
def start():
    started = []

    def run(script):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        process = subprocess.Popen([sys.executable, "-Sc", PRELUDE + script], start_new_session=True, **pipes)
        started.append(process)
        process.stdout.readline()
        return process

    yield run
    for process in started:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def advance(process):
    process.stdin.write(b"\n")
    process.stdout.readline()


@pytest.fixture
def read():
    reader = ProcessReader()
    return lambda native_id, **target: reader.read(Target("process", str(native_id), **target), sampling=True)


async def test_the_whole_tree_counts_and_shared_pages_count_once(start, read):
    root = start("""
shared = b"x" * 60 * 2**20
if os.fork() == 0 and os.fork() == 0:
    own = b"y" * 30 * 2**20
    burn(); step()
time.sleep(600)
""")
    reading = await read(process_id(root.pid))
    assert reading.cpu_seconds >= 0.18 and reading.memory_limit_bytes is None
    assert 90 * 2**20 < reading.memory_bytes < 130 * 2**20
    assert reading.started_at_ns == pytest.approx(psutil.Process(root.pid).create_time() * 1e9, abs=10**7)


@pytest.mark.parametrize("seen_alive", [True, False])
async def test_a_child_that_has_exited_counts_once(start, read, seen_alive):
    root = start("""
if os.fork() == 0:
    burn(); step(); os._exit(0)
os.wait(); step()
""")
    if seen_alive:
        await read(root.pid)
    advance(root)
    times = psutil.Process(root.pid).cpu_times()
    assert times.children_user + times.children_system >= 0.18
    assert (await read(root.pid)).cpu_seconds == pytest.approx(sum(times[:4]), abs=0.03)


async def test_an_orphan_stays_and_its_time_outlives_it(start, read):
    root = start("""
done, hold = os.pipe()
if os.fork() == 0:
    step(); parent = os.getpid()
    if os.fork() == 0:
        while os.getppid() == parent: time.sleep(0.01)
        burn(); step(); os._exit(0)
    step(); os._exit(0)
os.close(hold); os.wait(); os.read(done, 1); step()
""")
    totals = []
    for _ in range(3):
        advance(root)
        totals.append((await read(root.pid)).cpu_seconds)
    assert totals == sorted(totals) and totals[0] + 0.15 < totals[1] and totals[2] < totals[1] + 0.15


async def test_an_ended_or_reused_pid_is_not_running(start, read):
    root = start("step()")
    born = psutil.Process(root.pid).create_time()
    assert await read(f"{root.pid}:{born - 60}") == "runtime_not_running"
    assert await read(root.pid, age_seconds=3600) == "runtime_not_running"
    assert (await read(root.pid, age_seconds=0)).memory_bytes > 0
    root.kill()
    os.waitid(os.P_PID, root.pid, os.WEXITED | os.WNOWAIT)
    assert await read(root.pid) == "runtime_not_running"
    root.wait()
    assert await read(f"{root.pid}:{born}") == "runtime_not_running"


@pytest.mark.parametrize("native_id", ["", "0", "-1", "python", "1:", "1:nan", "9999999999", "١"])
async def test_what_is_no_pid_is_malformed(read, native_id):
    assert await read(native_id) == "malformed_identity"
