"""Times the history routes over HTTP with a full week stored, and weighs the store."""

import random
import statistics
import time
import uuid

import click

from tests.benchmarks.fleet import add_sessions, stack_with_orm

INTERVAL, HOUR, WEEK = 30, 3600, 7 * 86400
# Sessions share this many made-up weeks, so that filling the store takes seconds. Each has its own rows.
VARIANTS = 10


def made_up_week(seed, now):
    """An agent that works in bursts. Every figure carries noise, which is what costs bytes."""
    from telemetry.samples import Sample

    dice, memory, tokens, busy = random.Random(seed), 300 * 2**20, 0, False
    for second in range(now - WEEK, now - INTERVAL, INTERVAL):
        busy ^= dice.random() < 0.1
        memory = max(2**26, memory + 4096 * (dice.randint(-3000, 3000) if busy else dice.randint(-30, 30)))
        tokens += busy * dice.randrange(40_000)
        yield Sample(
            resolved_ms=second * 1000 + dice.randrange(400),
            started_ns=(now - WEEK) * 10**9 - 123_456_789,
            cpu_used_us=dice.randrange(50_000_000 if busy else 90_000),
            cpu_elapsed_us=INTERVAL * 10**6 + dice.randint(-200_000, 200_000),
            capacity_cores=2.0,
            memory_bytes=memory,
            memory_limit_bytes=2**31,
            memory_spike_bytes=memory + 4096 * dice.randrange(1, 9000) if busy else None,
            input_tokens=tokens,
            output_tokens=tokens // 37,
        )


def fill(allocations, now):
    """Hour by hour, as packing does, so that one session's blocks lie far apart. Returns the sample count."""
    from django.db import connection

    from telemetry import samples

    weeks, each = [list(made_up_week(seed, now)) for seed in range(VARIANTS)], HOUR // INTERVAL
    *hours, recent = range(0, len(weeks[0]), each)
    columns = "session_id, allocation_id, first_ms, last_ms, version, data"
    cursor = connection.cursor()
    with cursor.copy(f"COPY telemetry_sampleblock ({columns}) FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types(["uuid", "uuid", "int8", "int8", "int2", "bytea"])
        for at in hours:
            blocks = [samples.block_of(uuid.uuid4(), None, week[at : at + each]) for week in weeks]
            for number, owner in enumerate(allocations):
                block = blocks[number % VARIANTS]
                copy.write_row((owner.session_id, owner.id, block.first_ms, block.last_ms, 1, block.data))
    samples.append(
        (owner.session_id, owner.id, weeks[number % VARIANTS][at])
        for at in range(recent, len(weeks[0]))
        for number, owner in enumerate(allocations)
    )
    return len(weeks[0]) * len(allocations)


def report(title, target, get, paths):
    times = []
    for path in paths:
        began = time.perf_counter()
        get(path).raise_for_status()
        times.append((time.perf_counter() - began) * 1000)
    median, p90 = statistics.median(times), statistics.quantiles(times, n=10)[-1]
    print(f"{title}: median {median:.1f} ms, 90th percentile {p90:.1f} ms (target: under {target} ms)")


@click.command()
@click.option("--sessions", default=1000)
@click.option("--nodes", default=20)
def main(sessions, nodes):
    with stack_with_orm(SANDSCOPE_SAMPLE_INTERVAL=str(INTERVAL)) as stack:
        from django.db import connection

        post = stack.core.post
        node_ids = [post("/core/v1/sandbox/nodes", json={"name": f"n{n}"}).json()["id"] for n in range(nodes)]
        allocations, now = add_sessions(sessions, node_ids), int(time.time())
        count, cursor = fill(allocations, now), connection.cursor()
        cursor.execute(
            "INSERT INTO telemetry_hostminute (node_id, start, cpu_utilization_max, memory_used_bytes_max, "
            "available_disk_bytes_min) SELECT id, date_trunc('minute', now()) - "
            "minute * interval '1 minute', random(), random() * 1e10, random() * 1e11 "
            "FROM generate_series(1, 10080) minute, unnest(%s::uuid[]) id ORDER BY 2; ANALYZE",
            [node_ids],
        )
        cursor.execute(
            "SELECT pg_total_relation_size('telemetry_sampleblock') "
            "+ pg_total_relation_size('telemetry_recentsample')"
        )
        size = cursor.fetchone()[0]
        print(f"{count:,} samples in {size / 1e6:.0f} MB with indexes: {size / count:.1f} bytes a sample")

        paths = [
            f"/core/v1/projects/{owner.session.project_id}/sessions/{owner.session_id}/runtime-history"
            f"?start={now - 86400}&end={now}"
            for owner in random.Random(1).sample(allocations, min(200, sessions))
        ]
        assert stack.core.get(paths[0]).json()["coverage"]["sample_count"] >= 86400 // INTERVAL - 1
        report("A session's 24 hours, each read once", 30, stack.core.get, paths)
        paths = [f"/core/v1/sandbox/nodes/{id}?range=24h" for id in node_ids * 5]
        report("A node's 24 hours", 20, stack.core.get, paths)


if __name__ == "__main__":
    main()
