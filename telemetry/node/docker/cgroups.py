"""A container's counters, from its cgroup's files or from the stats API. Nothing is ever written."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

ROOT = Path("/sys/fs/cgroup")
PROC = Path("/proc")


class Counters(msgspec.Struct, kw_only=True):
    cpu_seconds: float | None = None
    memory_bytes: int | None = None
    cpu_periods: int | None = None
    throttled_periods: int | None = None
    throttled_seconds: float | None = None


def working_set(usage: int, inactive_file: int) -> int:
    """What `docker stats` shows: the kernel drops inactive file cache before it kills anything."""
    return usage - inactive_file if inactive_file < usage else usage


@dataclass(frozen=True)
class Cgroup:
    """Its methods raise OSError once the cgroup is gone. Paths are strings because this is a hot path."""

    v2: bool
    memory: str
    cpu: str
    cpuacct: str
    # Opening a file costs several times what reading it does, so the two that are polled stay open.
    _open: dict[str, int] = field(default_factory=dict)

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    def _memory_figure(self, name: str) -> int:
        if name not in self._open:
            self._open[name] = os.open(f"{self.memory}/{name}", os.O_RDONLY)
        return int(os.pread(self._open[name], 32, 0))

    def usage(self) -> int:
        return self._memory_figure("memory.current" if self.v2 else "memory.usage_in_bytes")

    def high_water(self) -> int | None:
        """The most that `usage` ever was. Version 2 has kept it since Linux 5.19."""
        try:
            return self._memory_figure("memory.peak" if self.v2 else "memory.max_usage_in_bytes")
        except FileNotFoundError:
            return None

    def inactive_file(self) -> int:
        name = b"inactive_file" if self.v2 else b"total_inactive_file"
        return _field(_read(self.memory + "/memory.stat"), name) or 0

    def cpu_counters(self) -> Counters:
        if self.v2:
            stat = _read(self.cpu + "/cpu.stat")
            used, throttled = _scaled(_field(stat, b"usage_usec"), 1e6), _field(stat, b"throttled_usec")
        else:
            used, stat = int(_read(self.cpuacct + "/cpuacct.usage")) / 1e9, b""
            # Only kernels that can throttle have this file.
            with suppress(FileNotFoundError):
                stat = _read(self.cpu + "/cpu.stat")
            throttled = _field(stat, b"throttled_time")
        return Counters(
            cpu_seconds=used,
            cpu_periods=_field(stat, b"nr_periods"),
            throttled_periods=_field(stat, b"nr_throttled"),
            throttled_seconds=_scaled(throttled, 1e6 if self.v2 else 1e9),
        )


def locate(container_id: str, pid: int, parent: str = "") -> Cgroup | None:
    """None where the files cannot be seen, as with Docker Desktop or an engine on another machine."""
    v2 = (ROOT / "cgroup.controllers").exists()
    own = _own_paths(container_id, pid)
    for path in [*own.values(), *_usual_paths(container_id, parent)]:
        mounts = ("", "", "") if v2 else ("memory", "cpu", "cpuacct")
        memory, cpu, cpuacct = (str(ROOT / mount / own.get(mount, path)) for mount in mounts)
        cgroup = Cgroup(v2, memory, cpu, cpuacct)
        with suppress(OSError):
            cgroup.cpu_counters()
            return cgroup
    return None


def _own_paths(container_id: str, pid: int) -> dict[str, str]:
    """By controller. Each names the container, so a pid from another namespace leads nowhere."""
    paths: dict[str, str] = {}
    with suppress(OSError):
        for line in (PROC / str(pid) / "cgroup").read_text(errors="replace").splitlines():
            _, controllers, path = line.split(":", 2)
            parts = PurePosixPath(path).parts[1:]
            # An init system in the container moves itself to a cgroup further down.
            depth = next((depth for depth, part in enumerate(parts, 1) if container_id in part), 0)
            if depth and ".." not in parts:
                paths |= dict.fromkeys(controllers.split(","), "/".join(parts[:depth]))
    return paths


def _usual_paths(container_id: str, parent: str) -> Iterator[str]:
    """Those of the cgroupfs driver, the systemd driver, and rootless Docker."""
    yield f"{parent.strip('/') or 'docker'}/{container_id}"
    scope, uid = f"docker-{container_id}.scope", os.getuid()
    yield f"{_slice_path(parent or 'system.slice')}/{scope}"
    yield f"user.slice/user-{uid}.slice/user@{uid}.service/{_slice_path(parent or 'user.slice')}/{scope}"


def _slice_path(name: str) -> str:
    """systemd keeps `a-b.slice` in `a.slice`."""
    words = name.strip("/").removesuffix(".slice").split("-")
    return "/".join("-".join(words[:count]) + ".slice" for count in range(1, len(words) + 1))


def from_stats(stats: dict[str, Any]) -> Counters:
    """From the stats API, which answers with zeros and empty objects for what it cannot measure."""
    cpu, memory = stats.get("cpu_stats") or {}, stats.get("memory_stats") or {}
    throttling, detail = cpu.get("throttling_data") or {}, memory.get("stats") or {}
    inactive = detail.get("total_inactive_file", detail.get("inactive_file", 0))
    return Counters(
        cpu_seconds=_scaled((cpu.get("cpu_usage") or {}).get("total_usage") or None, 1e9),
        memory_bytes=working_set(memory["usage"], inactive) if "usage" in memory else None,
        cpu_periods=throttling.get("periods"),
        throttled_periods=throttling.get("throttled_periods"),
        throttled_seconds=_scaled(throttling.get("throttled_time"), 1e9),
    )


def _read(path: str) -> bytes:
    file = os.open(path, os.O_RDONLY)
    try:
        return os.read(file, 16384)
    finally:
        os.close(file)


def _field(table: bytes, name: bytes) -> int | None:
    _, found, rest = (b"\n" + table).partition(b"\n" + name + b" ")
    return int(rest.partition(b"\n")[0]) if found else None


def _scaled(value: int | None, units_per_second: float) -> float | None:
    return None if value is None else value / units_per_second
