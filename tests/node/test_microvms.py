"""The real microsandbox SDK, over a catalog and a metrics registry that stand in for running microVMs."""

import fcntl
import hashlib
import json
import os
import sqlite3
import struct
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from core import projects, sessions
from core.audit import SYSTEM
from core.models import Allocation
from tests.support.needs import eventually, missing

MIB = 2**20
SLOTS, HEADER_BYTES, SLOT_BYTES = 1024, 256, 512


class Catalog:
    """Writes what microsandbox's runtime would: rows in SQLite, locks, and samples in shared memory."""

    def __init__(self, home):
        self.home, self.ids, self.locks = home, {}, {}
        first_use = (
            "import asyncio, microsandbox as m\nasync def f(): await m.Sandbox.list()\nasyncio.run(f())"
        )
        subprocess.run(
            [sys.executable, "-c", first_use], env=os.environ | {"MSB_HOME": str(home)}, check=True
        )
        fnv = 0xCBF29CE484222325
        for byte in bytes(home):
            fnv = (fnv ^ byte) * 0x100000001B3 % 2**64
        self.registry = Path(f"/dev/shm/msb-met-{fnv:016x}-v3")
        header = struct.pack("8sIIIII", b"MSBMET01", 3, HEADER_BYTES, SLOT_BYTES, SLOTS, 2)
        self.registry.touch(0o600)
        self.registry.write_bytes(header.ljust(HEADER_BYTES + SLOTS * SLOT_BYTES, b"\0"))

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.home / "db" / "msb.db", timeout=30)) as db, db:
            return db.execute(statement, values).lastrowid

    def image(self, labels):
        id = self.sql("insert into manifest (digest) values ('sha256:0')")
        self.sql("insert into image_ref (reference, manifest_id) values ('alpine', ?)", id)
        self.sql(
            "insert into config (manifest_id, digest, labels) values (?, 'x', ?)", id, json.dumps(labels)
        )

    def add(self, name, status="Running", labels=None):
        config = {
            "name": name,
            "image": {"Oci": {"reference": "alpine"}},
            "resources": {"cpus": 2, "memory_mib": 512},
            "labels": labels or {},
        }
        self.ids[name] = id = self.sql(
            "insert into sandbox (name, config, status, created_at, updated_at) "
            "values (?, ?, 'Stopped', strftime('%Y-%m-%d %H:%M:%f'), datetime())",
            *(name, json.dumps(config)),
        )
        if status == "Running":
            self.sql(
                "insert into run (id, sandbox_id, pid, status) values (?, ?, ?, ?)",
                id,
                id,
                os.getpid(),
                status,
            )
            self.set_status(name, status)

    def set_status(self, name, status):
        if status == "Running":
            lock = self.home / "run" / "locks" / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.lock"
            lock.parent.mkdir(parents=True, exist_ok=True)
            self.locks[name] = lock.open("w")
            fcntl.flock(self.locks[name], fcntl.LOCK_EX)
        else:
            self.locks.pop(name).close()
        self.sql("update sandbox set status = ?, updated_at = datetime() where name = ?", status, name)

    def sample(self, name, *, started_ms, age=0, cpu_seconds=1.5, memory=100 * MIB):
        id, at_ms = self.ids[name], int((time.time() - age) * 1000)
        identity = (2, 1, 0, id, id, os.getpid(), 0, started_ms, at_ms, 3)
        figures = (512 * MIB, int(cpu_seconds * 1e9), 0, memory, *[0] * 9, len(name))
        slot = struct.pack("IQQiiiIqqIQQIQ9QH6x128s", *identity, *figures, name.encode())
        with self.registry.open("r+b") as registry:
            registry.seek(HEADER_BYTES + id * SLOT_BYTES)
            registry.write(slot)


@pytest.fixture
def catalog(tmp_path):
    if not Path("/dev/shm").is_dir():
        missing("/dev/shm")
    made = Catalog(tmp_path / "msb")
    yield made
    made.registry.unlink()
    for lock in made.locks.values():
        lock.close()


def allocation(name, **conditions):
    return eventually(Allocation.objects.filter(provider_type="microsandbox", name=name, **conditions).first)


def test_microvms_are_discovered_and_read(start_node, catalog, tmp_path):
    project, id = projects.create_project("acme", actor=SYSTEM), uuid.uuid4()
    started_ms = int(time.time() * 1000) - 600_000
    catalog.image({"sandscope.ignore": "true"})
    labels = {"sandscope.ignore": "true", "sandscope.project": "acme", "sandscope.session": str(id)}
    catalog.add("vm", labels=labels)
    catalog.sample("vm", started_ms=started_ms)
    catalog.add("booting")
    for number in range(105):
        catalog.add(f"old{number}", "Stopped")
    agent = start_node(MSB_HOME=str(catalog.home), DOCKER_HOST=f"unix://{tmp_path}/none.sock")

    found = allocation("vm", state="running")
    assert (found.session_id, found.session.project) == (id, project)
    assert Allocation.objects.count() == 2
    eventually(lambda: (agent.fresh().provider, agent.node.provider_ready) == ("microsandbox", True))

    def read(*names):
        return agent.read(*names, provider="microsandbox")

    catalog.sample("vm", started_ms=started_ms + 1)
    reading, *others = read(found.native_id, "booting", "old1", "absent", "vm@1")
    assert others == ["sample_unavailable", *["runtime_not_running"] * 3]
    assert (reading.cpu_seconds, reading.capacity_cores, reading.started_at_ns) == (
        1.5,
        2,
        started_ms * 10**6,
    )
    assert (reading.memory_bytes, reading.memory_limit_bytes) == (100 * MIB, 512 * MIB)

    catalog.sample("vm", started_ms=started_ms, age=60)
    assert read("vm") == ["sample_unavailable"]
    catalog.sample("vm", started_ms=started_ms, cpu_seconds=0, memory=0)
    assert read("vm") == ["sample_unavailable"]

    # Registering the booting one by its name moves it.
    session = sessions.create_session(project)
    moved = sessions.register_allocation(
        session, provider_type="microsandbox", native_id="booting", state="running", node=agent.node
    )
    assert moved.native_id.startswith("booting@")

    catalog.set_status("vm", "Crashed")
    end = allocation("vm", state="cleanup_pending").evidence
    assert (end["crashed"], end["peak_memory_bytes"], end["exit_code"]) == (True, 100 * MIB, None)

    catalog.sql("delete from sandbox where name = 'vm'")
    catalog.add("vm")
    assert allocation("vm", state="released").id == found.id
    assert allocation("vm", state="running").session.project.name == "default"
