"""Real containers, read into a spool by the node's own watcher and readers."""

import asyncio
import json
import time
import uuid
from contextlib import asynccontextmanager

import pytest
from docker.types import LogConfig

from telemetry.node.docker.watcher import Watcher
from telemetry.node.shipping.engine import Engine
from telemetry.node.shipping.entries import FORGET
from telemetry.node.shipping.reader import Reader
from telemetry.node.shipping.spool import Spool
from tests.support.engine import IMAGE


class Bench:
    """Reads the one container that it made."""

    def __init__(self, folder, containers):
        self.folder, self.containers = folder, containers
        self.entries, self.mark = [], 0

    def create(self, script, **options):
        name = f"test-{uuid.uuid4().hex[:10]}"
        self.container = self.containers.client.containers.create(
            IMAGE, ["sh", "-c", script], name=name, network_mode="none", labels=IGNORED, **options
        )
        self.containers.started.append(self.container)

    async def do(self, action, *arguments):
        await asyncio.to_thread(getattr(self.container, action), *arguments)

    @asynccontextmanager
    async def reading(self, whole=True):
        self.spool, watcher = Spool(self.folder / "spool", 2**28), Watcher(self.folder, "off")
        engine, tasks = Engine(watcher), [asyncio.create_task(watcher.run())]
        try:
            await watcher.listed.wait()
            self.reader = Reader(engine, self.spool, watcher.containers[self.container.id], whole=whole)
            watcher.subscribe(lambda seen: seen.id == self.container.id and self.reader.notice(seen))
            tasks.append(asyncio.create_task(self.reader.run()))
            await self.until(lambda: not self.reader._witness or self.reader._witness.from_the_start)
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await engine.close()

    async def until(self, check):
        deadline = time.monotonic() + 60
        while True:
            while self.spool.unsent_bytes:
                entries, receipt = await self.spool.oldest()
                self.entries += [entry for entry in entries if entry.offset > self.mark]
                self.mark = self.entries[-1].offset
                self.spool.confirm(receipt)
            if check():
                return
            assert time.monotonic() < deadline, self.messages[-5:]
            await asyncio.sleep(0.05)

    async def to_the_end(self):
        """Removes the container once its reader has finished, so that nothing more can come."""
        await self.do("wait")
        await self.until(lambda: self.reader.finished)
        await self.do("remove")
        await self.until(self.forgotten)

    def forgotten(self):
        return self.entries and self.entries[-1].position == FORGET

    @property
    def lines(self):
        return [json.loads(line) for entry in self.entries for line in entry.lines.splitlines()]

    @property
    def messages(self):
        return [line["message"] for line in self.lines]

    @property
    def gaps(self):
        return [entry.gap for entry in self.entries if entry.gap]


IGNORED = {"sandscope.ignore": "true"}


@pytest.fixture
def bench(tmp_path, containers):
    return Bench(tmp_path, containers)


def rotating(size, files):
    return LogConfig(type="json-file", config={"max-size": size, "max-file": str(files)})


def numbers(first, last):
    return [str(number) for number in range(first, last + 1)]


@pytest.mark.parametrize("tty, driver", [(False, "json-file"), (True, "json-file"), (False, "local")])
async def test_lines_are_whole(bench, tty, driver):
    script = r"echo a; head -c 16400 /dev/zero | tr '\0' x; echo; echo; printf 'b\377\r\n'; printf end"
    bench.create(script, tty=tty, log_config=LogConfig(type=driver))
    async with bench.reading():
        await bench.do("start")
        await bench.to_the_end()
    assert (bench.messages, bench.gaps) == (["a", "x" * 16400, "", "b\ufffd", "end"], [])


@pytest.mark.parametrize("tty", [False, True])
async def test_a_container_that_is_removed_as_it_exits(bench, tty):
    bench.create("echo one; echo two", auto_remove=True, tty=tty)
    async with bench.reading():
        # The node is held up until the container is gone.
        bench.container.start()
        while bench.containers.client.containers.list(
            all=True, sparse=True, filters={"id": bench.container.id}
        ):
            time.sleep(0.05)
        await bench.until(bench.forgotten)
    assert (bench.messages, bench.gaps) == (["one", "two"], [])


async def test_a_quiet_container_that_is_removed_by_force_leaves_no_gap(bench):
    bench.create("echo up; sleep 99")
    async with bench.reading():
        await bench.do("start")
        await bench.until(lambda: bench.messages)
        await asyncio.to_thread(bench.container.remove, force=True)
        await bench.until(bench.forgotten)
    assert bench.gaps == []


async def test_equal_lines_across_restarts_of_the_node_and_the_container(bench):
    bench.create("echo same; echo same; echo same; echo other >&2; trap exit TERM; sleep 99 & wait")
    await bench.do("start")
    async with bench.reading():
        await bench.until(lambda: len(bench.lines) == 4)
    await bench.do("restart")
    async with bench.reading():
        await bench.until(lambda: len(bench.lines) >= 8)
        await bench.do("kill")
        await bench.to_the_end()
    found = sorted((line["stream"], line["message"]) for line in bench.lines)
    assert (found, bench.gaps) == ([("stderr", "other")] * 2 + [("stdout", "same")] * 6, [])


@pytest.mark.parametrize("printed, gaps", [(10_000, []), (10_050, ["earlier_lines"])])
async def test_the_last_earlier_lines_are_taken(bench, printed, gaps):
    bench.create(f"seq 1 {printed}")
    await bench.do("start")
    await bench.do("wait")
    async with bench.reading(whole=False):
        await bench.to_the_end()
    assert (bench.messages, bench.gaps) == (numbers(printed - 9999, printed), gaps)


@pytest.mark.parametrize("size, files, last, step", [("4k", 20, 400, 20), ("1m", 9, 40_000, 10_000)])
async def test_rotation_loses_nothing(bench, size, files, last, step):
    script = f"for i in $(seq 1 {step} {last}); do seq $i $((i + {step - 1})); sleep 0.03; done"
    bench.create(script, log_config=rotating(size, files))
    async with bench.reading():
        await bench.do("start")
        await bench.to_the_end()
    assert (bench.messages, bench.gaps) == (numbers(1, last), [])


async def test_lines_that_rotate_away_unread_leave_a_gap_in_their_place(bench):
    bench.create("trap 'seq 2 3000; exit' TERM; echo 1; sleep 99 & wait", log_config=rotating("4k", 2))
    async with bench.reading():
        await bench.do("start")
        await bench.until(lambda: bench.messages)
        await bench.do("kill", "TERM")
        await bench.to_the_end()
    expected, after_gap = 1, False
    for entry in bench.entries:
        after_gap = after_gap or entry.gap == "rotated"
        for line in entry.lines.splitlines():
            number = int(json.loads(line)["message"])
            assert number == expected or (after_gap and number > expected)
            expected, after_gap = number + 1, False
    assert expected == 3001


async def test_a_single_rotating_file_repeats_no_line(bench):
    bench.create("for i in $(seq 1 60); do echo $i; sleep 0.01; done", log_config=rotating("1k", 1))
    async with bench.reading():
        await bench.do("start")
        await bench.to_the_end()
    assert (bench.messages[-1], len(bench.messages)) == ("60", len(set(bench.messages)))


@pytest.mark.parametrize("last, gaps", [(3000, ["rotated"]), (30, [])])
async def test_a_log_that_was_full_before_its_first_read_leaves_a_gap(bench, last, gaps):
    bench.create(f"seq 1 {last}", log_config=rotating("4k", 2))
    await bench.do("start")
    await bench.do("wait")
    async with bench.reading():
        await bench.to_the_end()
    assert (bench.gaps, bench.messages[-1]) == (gaps, str(last))


async def test_a_first_burst_that_rotates_away_leaves_a_gap(bench):
    bench.create("seq 1 3000", log_config=rotating("4k", 1))
    async with bench.reading():
        bench.container.start()
        bench.container.wait()
        await bench.to_the_end()
    assert (bench.gaps, bench.messages[-1]) == (["rotated"], "3000")


async def test_a_driver_that_cannot_be_read_is_flagged(bench):
    bench.create("echo unseen", log_config=LogConfig(type="none"))
    async with bench.reading():
        await bench.do("start")
        await bench.until(lambda: bench.entries)
    [flag] = bench.entries
    assert flag.problem == "Docker cannot read this container's log back. (Log driver: none.)"
