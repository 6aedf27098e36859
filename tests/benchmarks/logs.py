"""Sandscope's log store beside VictoriaLogs and Loki, which must be running already, on empty data folders.

    uv run python -m tests.benchmarks.logs --lines 2000000 \\
        --victoria-logs http://127.0.0.1:9428 PID --loki http://127.0.0.1:3100 PID

Every system gets the same lines and must give the same answers. A ratio above 1 is in Sandscope's favour.
"""

import gc
import itertools
import os
import re
import secrets
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from tests.benchmarks import corpus
from tests.benchmarks.log_store import otlp, shipments
from tests.benchmarks.log_store.systems import (
    BATCH,
    SENDERS,
    Loki,
    Question,
    Sandscope,
    VictoriaLogs,
    nanoseconds,
)
from tests.support.stack import Stack

APPS = [f"app-{number}" for number in range(8)]
READ_OUT = 1_000_000
FAST_ENOUGH_MS = 10


class Bodies:
    """Request bodies, made beforehand and kept on disk."""

    def __init__(self, folder):
        self.file, self.places = tempfile.TemporaryFile(dir=folder), []  # noqa: SIM115

    def add(self, app, body):
        self.places.append((app, len(body), self.file.tell()))
        self.file.write(body)

    def send(self, system):
        def one(place):
            system.send(place[0], os.pread(self.file.fileno(), *place[1:]))

        with ThreadPoolExecutor(SENDERS) as pool:
            list(pool.map(one, self.places))


def prepare(systems, count, seed, real, folder):
    """Also returns the first app's middle batch, and the last line of its share of a million."""
    start, each = time.time() - 2700, count // len(APPS)
    files = itertools.cycle(real or [None])
    sources = [corpus.lines(each, seed + n, start=start, real=next(files)) for n in range(len(APPS))]
    bodies, marks = {system: Bodies(folder) for system in systems}, {}
    for at in range(0, each, BATCH):
        for app, source in zip(APPS, sources, strict=True):
            lines = list(itertools.islice(source, BATCH))
            for system in systems:
                bodies[system].add(app, system.body(app, lines))
            if app == APPS[0] and at <= each // 2:
                marks["middle"] = lines
            if app == APPS[0] and at < READ_OUT // len(APPS):
                marks["million"] = lines[min(READ_OUT // len(APPS) - at, len(lines)) - 1]
    for made in bodies.values():
        made.file.flush()
        os.fsync(made.file.fileno())
    return bodies, marks


def common_word(lines):
    """The one that is nearest to being in every tenth line."""
    counts = Counter(word for line in lines for word in set(re.findall("[a-z]{5,}", line.get("message", ""))))
    return min(sorted(counts), key=lambda word: abs(counts[word] - len(lines) / 10))


def questions(middle, word):
    app, since = APPS[0], nanoseconds(middle[0]["ts"])
    request_id = next(line["request_id"] for line in middle if "request_id" in line)
    return {
        "Last 100 lines": Question(app=app, tail=100),
        "Rare substring, one app": Question(app=app, contains=corpus.RARE_PART),
        "Rare substring, all apps": Question(contains=corpus.RARE_PART),
        "Rare words, one app": Question(app=app, contains=corpus.RARE_TEXT, words=True),
        "Absent id in text, all apps": Question(contains="7c9e6679-7425-40de-944b-e07fc1f90ae7", words=True),
        "Common word, last 1,000": Question(app=app, contains=word),
        "5xx, last 1,000": Question(app=app, failed=True),
        "A request id": Question(app=app, request_id=request_id),
        "Narrow time range": Question(app=app, since=since, until=nanoseconds(middle[200]["ts"])),
    }


def report(title, figures, goal, *, unit="", more_is_better=False, or_under=0):
    ours, *peers = figures.values()
    cells = [f"{name} {value:,.{0 if value > 1000 else 1}f}{unit}" for name, value in figures.items()]
    if peers:
        ratio = ours / max(peers) if more_is_better else min(peers) / ours
        met = ratio >= goal or ours < or_under
        cells.append(f"ratio {ratio:.2f}, goal {goal:g}{f' or under {or_under}{unit}' if or_under else ''}")
        cells.append("met" if met else "MISSED")
    print(f"{title:42}", " | ".join(cells), flush=True)


def ingest(systems, bodies, count):
    rates, efficiencies, memory = {}, {}, {}
    for system in systems:
        cpu, start = system.cpu_seconds(), time.perf_counter()
        bodies[system].send(system)
        rates[system.name] = count / (time.perf_counter() - start)
        memory[system.name] = system.memory_bytes() / 1e6
        system.settle()
        efficiencies[system.name] = count / (system.cpu_seconds() - cpu)
    report("Ingest, lines a second", rates, 2, more_is_better=True)
    report("Ingest, lines a CPU second, compacted", efficiencies, 1.5, more_is_better=True)
    print(
        f"{'Memory (PSS) as ingest ends':42}",
        " | ".join(f"{name} {mb:,.0f} MB" for name, mb in memory.items()),
    )
    sizes = {system.name: size / 1e6 for system in systems if (size := system.disk_bytes())}
    report("Disk after compaction", sizes, 1.25, unit=" MB")


def query(systems, title, question, repeats):
    medians, answers = {}, []
    for system in systems:
        answers.append(system.answer(system.ask(question)))
        taken = []
        while len(taken) < repeats and (len(taken) < 3 or sum(taken) < 2):
            start = time.perf_counter()
            system.ask(question)
            taken.append(time.perf_counter() - start)
        medians[system.name] = statistics.median(taken) * 1000
        assert answers[-1] == answers[0], f"{title}: {system.name} gave another answer"
    report(f"{title} ({len(answers[0])})", medians, 2, unit=" ms", or_under=FAST_ENOUGH_MS)


def read_out(systems, until):
    rates, counts = {}, set()
    for system in systems:
        start = time.perf_counter()
        count = sum(system.read_out(app, until) for app in APPS)
        rates[system.name] = count / (time.perf_counter() - start)
        counts.add(count)
    assert len(counts) == 1, f"The systems read out different numbers of lines: {counts}"
    report(f"Reading {count:,} lines out, a second", rates, 1, more_is_better=True)


def many_apps(systems, apps, rounds, seed):
    made, count = shipments.rounds(apps, rounds + 1, seed), apps * shipments.LINES_EACH * rounds
    # The senders' own collections would be timed too.
    gc.freeze()
    spent = {systems[0].name: shipments.to_sandscope(systems[0], made)}
    spent |= {peer.name: shipments.to_peer(peer, made) for peer in systems[1:]}
    for at, title in enumerate(
        (f"{apps:,} apps of 10 lines, lines a second", "The same, lines a CPU second")
    ):
        report(title, {name: count / seconds[at] for name, seconds in spent.items()}, 1, more_is_better=True)


def as_otlp(systems, count, seed):
    services = [f"{systems[0].run}-{app}" for app in APPS]
    bodies = otlp.requests(services, count, seed)
    rates = {system.name: otlp.send(system, services, bodies) for system in systems}
    report("Ingest as OTLP protobuf, lines a second", rates, 1, more_is_better=True)


@click.command(help=__doc__)
@click.option("--lines", "count", default=2_000_000, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--real", multiple=True, type=click.Path(exists=True), help="A text log for an app to print.")
@click.option("--repeats", default=15, show_default=True)
@click.option("--small-apps", default=1000, show_default=True, help="0 leaves that measure out.")
@click.option("--rounds", default=60, show_default=True, help="How many times each small app ships.")
@click.option("--otlp-lines", default=1_000_000, show_default=True, help="0 leaves that measure out.")
@click.option("--victoria-logs", type=(str, int), metavar="URL PID")
@click.option("--loki", type=(str, int), metavar="URL PID")
def main(count, seed, real, repeats, small_apps, rounds, otlp_lines, victoria_logs, loki):
    run, count = secrets.token_hex(4), count - count % (len(APPS) * BATCH)
    with (
        tempfile.TemporaryDirectory() as folder,
        Stack(folder, "--discover", "off", SANDSCOPE_SAMPLE_INTERVAL="30") as stack,
    ):
        systems = [Sandscope(stack, run)]
        systems += [
            kind(*given, run) for kind, given in ((VictoriaLogs, victoria_logs), (Loki, loki)) if given
        ]
        for app in APPS:
            systems[0].make_app(app)
        bodies, marks = prepare(systems, count, seed, real, Path(folder))
        size = bodies[systems[0]].file.tell() / 1e6
        print(f"{count:,} lines, {size:,.0f} MB of NDJSON, {os.cpu_count()} cores")
        ingest(systems, bodies, count)
        word = common_word(marks["middle"]) if real else corpus.COMMON_WORD
        for title, question in questions(marks["middle"], word).items():
            query(systems, title, question, repeats)
        read_out(systems, nanoseconds(marks["million"]["ts"]))
        if otlp_lines:
            as_otlp(systems, otlp_lines, seed)
        if small_apps:
            many_apps(systems, small_apps, rounds, seed)


if __name__ == "__main__":
    main()
