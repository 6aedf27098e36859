import itertools
import os
from collections import namedtuple
from types import SimpleNamespace

import psutil
import pytest

from telemetry.node import heartbeat, host
from telemetry.node.context import Context, Options
from telemetry.node.docker.watcher import Watcher
from telemetry.node.peer import Unreachable

Times = namedtuple("Times", "user nice system idle iowait steal guest guest_nice", defaults=[0] * 8)


def shares(monkeypatch, tmp_path, *ticks):
    def cpu_times():
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    answers, meter = iter(ticks), host.HostMeter(tmp_path)
    monkeypatch.setattr(psutil, "cpu_times", cpu_times)
    return [meter.measure().cpu_utilization for _ in ticks]


def test_waiting_is_not_busy_and_guests_count_once(monkeypatch, tmp_path):
    later = Times(user=20, nice=5, system=5, steal=5, idle=40, iowait=25, guest=10, guest_nice=5)
    assert shares(monkeypatch, tmp_path, Times(), later) == [None, 0.35]


def test_no_share_without_a_sound_baseline(monkeypatch, tmp_path):
    ticks = (
        [Times(user=n, idle=n) for n in (50, 1, 1)] + [OSError()] + [Times(user=n, idle=n) for n in (2, 3)]
    )
    assert shares(monkeypatch, tmp_path, *ticks) == [None] * 5 + [0.5]


async def test_each_connections_first_heartbeat_has_no_share(monkeypatch, tmp_path):
    async def call(method, beat, timeout):
        sent.append(beat.host.cpu_utilization)
        context.beat_now.set()
        if len(sent) % 2 == 0:
            raise Unreachable

    sent, ticks, watcher = [], (Times(user=n, idle=n) for n in itertools.count()), Watcher(tmp_path, "off")
    monkeypatch.setattr(psutil, "cpu_times", lambda: next(ticks))
    monkeypatch.setattr(heartbeat, "MIN_GAP_SECONDS", 0)
    watcher.tried.set()
    options = Options(core_url="", state_dir=tmp_path)
    context = Context(options=options, link=SimpleNamespace(call=call), watcher=watcher)
    for _ in range(2):
        with pytest.raises(Unreachable):
            await heartbeat.keep_beating(context)
    assert sent == [None, 0.5, None, 0.5]


def test_memory_and_disk_are_the_machines(tmp_path):
    figures, disk = host.HostMeter(tmp_path).measure(), os.statvfs(tmp_path)
    assert 0 < figures.available_memory_bytes < figures.total_memory_bytes == psutil.virtual_memory().total
    assert figures.available_disk_bytes == pytest.approx(disk.f_bavail * disk.f_frsize, abs=2**30)


@pytest.mark.skipif(not psutil.LINUX, reason="needs cgroups")
@pytest.mark.parametrize(
    "membership, mount, files, cores",
    [
        ("0::/a/b", "/ cgroup2", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/a", "/ cgroup2", {"a/cpu.max": "800000 100000"}, 4),
        ("0::/", "/ cgroup2", {}, 4),
        ("0::/", "/ cgroup2", {"cpu.max": "garbled"}, None),
        ("2:cpu,cpuacct:/a", "/ cgroup", {"a/cpu.cfs_quota_us": "-1", "a/cpu.cfs_period_us": "100000"}, 4),
        (
            "2:cpu:/docker/c",
            "/docker/c cgroup",
            {"cpu.cfs_quota_us": "25000", "cpu.cfs_period_us": "50000"},
            0.5,
        ),
    ],
)
def test_effective_cores(monkeypatch, tmp_path, membership, mount, files, cores):
    root, kind = mount.split()
    (tmp_path / "cgroup").write_text(membership + "\n")
    (tmp_path / "mountinfo").write_text(f"3 2 0:2 {root} {tmp_path}/fs rw - {kind} cgroup rw,cpu,cpuacct\n")
    for name, text in files.items():
        (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "fs" / name).write_text(text + "\n")
    monkeypatch.setattr(host, "PROC_SELF", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 3})
    assert host.effective_cores() == cores
