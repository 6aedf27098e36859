"""Containers' counters. Most machines have one cgroup version, so both are also laid out here as files."""

import asyncio
import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.evidence import Evidence
from telemetry.node import reads
from telemetry.node.docker import cgroups
from telemetry.node.docker.container import Container, address, cpu_limit, own_labels
from telemetry.node.docker.gauge import Gauge
from telemetry.node.docker.reader import DockerReader
from telemetry.node.docker.watcher import Watcher
from telemetry.node.protocol import Read, Target

ID, PID, GB = "c0" * 32, 4242, 10**9
THROTTLED = "nr_periods 10\nnr_throttled 4\n"
USER = f"user.slice/user-{os.getuid()}.slice/user@{os.getuid()}.service/user.slice"


@pytest.fixture
def lay_out(monkeypatch, tmp_path):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "PROC", tmp_path / "proc")

    def write(v2, path, *, usage=18 * GB // 10, inactive=17 * GB // 10, high_water=None, of_pid=None):
        if v2:
            files = {
                "cgroup.controllers": "cpu memory",
                f"{path}/cpu.stat": "usage_usec 2500000\n" + THROTTLED + "throttled_usec 500000",
                f"{path}/memory.current": usage,
                f"{path}/memory.peak": high_water or usage,
                f"{path}/memory.stat": f"anon 1\nactive_file 7\ninactive_file {inactive}",
            }
        else:
            files = {
                f"cpuacct/{path}/cpuacct.usage": 2_500_000_000,
                f"cpu/{path}/cpu.stat": THROTTLED + "throttled_time 500000000",
                f"memory/{path}/memory.usage_in_bytes": usage,
                f"memory/{path}/memory.max_usage_in_bytes": high_water or usage,
                f"memory/{path}/memory.stat": f"inactive_file 3\ntotal_inactive_file {inactive}",
            }
        if of_pid:
            files[f"../proc/{PID}/cgroup"] = f"{'0:' if v2 else '4:memory'}:/{of_pid}"
        for name, text in files.items():
            (cgroups.ROOT / name).parent.mkdir(parents=True, exist_ok=True)
            (cgroups.ROOT / name).write_text(f"{text}\n")

    return write


def gauge(parent="", age=0):
    return Gauge(
        Container(id=ID, pid=PID, cgroup_parent=parent, evidence=Evidence(started_at=time.time() - age))
    )


@pytest.mark.parametrize("v2", [False, True])
@pytest.mark.parametrize(
    "path, parent, of_pid",
    [
        (f"docker/{ID}", "", None),
        (f"system.slice/docker-{ID}.scope", "", None),
        (f"{USER}/docker-{ID}.scope", "", None),
        (f"jobs/{ID}", "/jobs", None),
        (f"ai.slice/ai-jobs.slice/docker-{ID}.scope", "ai-jobs.slice", None),
        (f"anywhere/docker-{ID}.scope", "", f"anywhere/docker-{ID}.scope/init.scope"),
    ],
)
def test_each_layout_gives_usage_less_inactive_cache(lay_out, v2, path, parent, of_pid):
    lay_out(v2, path, of_pid=of_pid)
    assert gauge(parent).read() == cgroups.Counters(
        cpu_seconds=2.5, memory_bytes=GB // 10, cpu_periods=10, throttled_periods=4, throttled_seconds=0.5
    )


def test_a_pid_from_another_machine_finds_nothing(lay_out):
    lay_out(True, "system.slice/sshd.service", of_pid="system.slice/sshd.service")
    assert gauge().cgroup is None


@pytest.mark.parametrize("v2", [False, True])
def test_a_spike_between_polls_is_the_peak_of_one_sample(lay_out, v2):
    lay_out(v2, f"docker/{ID}", usage=300, inactive=200, high_water=5000)
    watched = gauge(age=3600)
    assert watched.peak.take(watched.read().memory_bytes, sampling=True) == 100
    lay_out(v2, f"docker/{ID}", usage=300, inactive=200, high_water=9200)
    watched.poll(throttling=False)
    assert [watched.peak.take(100, sampling=each) for each in (False, True, True)] == [9000, 9000, 100]


@pytest.mark.parametrize("name", ["total_inactive_file", "inactive_file"])
def test_the_stats_api_gives_the_same_memory(name):
    memory = {"usage": 18 * GB // 10, "stats": {"inactive_file": 3, name: 17 * GB // 10}}
    assert cgroups.from_stats({"memory_stats": memory}).memory_bytes == GB // 10


def test_a_repeated_sample_keeps_its_time(lay_out):
    watched, times = gauge(), []
    for stamp in ("10:00:00", "10:00:00", "10:00:01"):
        watched.take_stats({"read": stamp})
        times.append(watched.read_at_ns)
    assert times[0] == times[1] < times[2]


def test_empty_stats_are_unknown_not_zero():
    empty = cgroups.from_stats({"cpu_stats": {"cpu_usage": {"total_usage": 0}}, "memory_stats": {}})
    assert (empty.cpu_seconds, empty.memory_bytes) == (None, None)


async def test_the_stats_api_serves_where_the_files_cannot_be_seen(containers, monkeypatch, tmp_path):
    container = containers.run("sleep 600", mem_limit=2**25)
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    watcher = Watcher(tmp_path, "all")
    watching = asyncio.create_task(watcher.run())
    await watcher.listed.wait()
    reading = await DockerReader(watcher).read(Target("docker", container.name), sampling=True)
    assert watcher.gauges[container.id].cgroup is None
    watching.cancel()
    await asyncio.wait([watching])
    assert reading.cpu_seconds > 0 and 0 < reading.memory_bytes < reading.memory_limit_bytes == 2**25


async def test_a_slow_or_failing_target_costs_only_itself():
    class Uneven:
        async def read(self, target, *, sampling):
            await asyncio.sleep(float(target.native_id))
            return "runtime_not_running"

    targets = [Target("x", "600"), Target("x", "0"), Target("x", "broken"), Target("other", "0")]
    results = await reads.read({"x": Uneven()}, Read(targets, budget_seconds=0.3))
    assert results == ["sample_timeout", "runtime_not_running", "sample_unavailable", "source_not_configured"]


@pytest.mark.parametrize(
    "limits, cores",
    [
        ({"NanoCpus": 5 * 10**8, "CpusetCpus": "0-3"}, 0.5),
        ({"CpuQuota": 75_000, "CpuPeriod": 50_000, "CpusetCpus": "0"}, 1.5),
        ({"CpuQuota": 25_000, "CpuPeriod": 0}, 0.25),
        ({"CpuQuota": -1, "CpusetCpus": "0-2,2,7"}, 4),
        ({"NanoCpus": 0, "CpusetCpus": ""}, None),
    ],
)
def test_capacity(limits, cores):
    assert cpu_limit(limits) == cores


@given(st.lists(st.tuples(st.integers(0, 63), st.integers(0, 8)), min_size=1))
def test_any_cpuset_is_counted(spans):
    text = ",".join(f"{first}-{first + more}" if more else str(first) for first, more in spans)
    assert cpu_limit({"CpusetCpus": text}) == len(
        {first + n for first, more in spans for n in range(more + 1)}
    )


@pytest.mark.parametrize(
    "label, network, expected",
    [
        ("80", {"Ports": {"80/tcp": [{"HostIp": "0.0.0.0", "HostPort": "3280"}]}}, "127.0.0.1:3280"),
        ("80", {"Ports": {"80/tcp": [{"HostIp": "::", "HostPort": "3280"}]}}, "[::1]:3280"),
        (" 80", {"Ports": {"80/tcp": None}, "Networks": {"n": {"IPAddress": "172.17.0.2"}}}, "172.17.0.2:80"),
        ("80", {"Networks": {"none": {"IPAddress": ""}}}, ""),
        ("http", {"Networks": {"n": {"IPAddress": "172.17.0.2"}}}, ""),
    ],
)
def test_where_an_instance_is_reached(label, network, expected):
    assert address({"HostConfig": {}, "NetworkSettings": network}, label) == expected


def test_compose_labels_survive_an_image_that_compose_built():
    built = {"com.docker.compose.project": "shop", "com.docker.compose.service": "web"}
    service = built | {"com.docker.compose.container-number": "1"}
    assert own_labels(service | {"secret": "x"}, built) == service
    assert own_labels(service, service) == built
    assert own_labels({"sandscope.project": "acme", "sandscope.ignore": "true"}, None) == {
        "sandscope.ignore": "true"
    }
