"""Usage reads over HTTP, with many receipts: `uv run python -m tests.benchmarks.usage`.

All of the receipts belong to the one user who reads them, which is the hardest case.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta

from tests.benchmarks.fleet import signed_in
from tests.support.stack import Stack

RECEIPTS_PER_RUN = 10
RUNS_PER_SESSION = 10
# Reporting this many over HTTP would take longer than all the rest, so they are made in the database.
FILL = [
    """INSERT INTO core_session (id, project_id, mode, name, metadata, discovered, created_at)
    SELECT md5(n::text)::uuid, %(project)s, 'none', '', '{}', false, now()
    FROM generate_series(0, %(sessions)s) n""",
    """INSERT INTO diagnostics_run
        (project_id, user_id, external_id, origin, agent_id, started_at, session_id, parent_id)
    SELECT %(project)s, 'owner', 'run-' || n, '', 'agent-' || floor(random() * %(agents)s),
        %(start)s + %(span)s * n / %(runs)s, md5((n / %(per_session)s)::text)::uuid, ''
    FROM generate_series(0, %(runs)s - 1) n""",
    """INSERT INTO diagnostics_receipt (project_id, run_id, external_id, at, provider, model, status,
        input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost_usd, repeats)
    SELECT project_id, id, 'r' || n, started_at + n * interval '20 s', 'acme',
        'model-' || floor(random() * %(models)s), '',
        100, random() * 2000, random() * 90000, random() * 3000, round(random()::numeric / 10, 6), false
    FROM diagnostics_run, generate_series(1, %(per_run)s) n ORDER BY id, n""",
    """INSERT INTO diagnostics_toolcall
        (project_id, user_id, run_id, receipt_id, external_id, at, tool_name, status)
    SELECT project_id, 'owner', run_id, id, external_id, at, 'Read', '' FROM diagnostics_receipt""",
]


def fill(stack, project_id, options, start):
    os.environ.update(stack.env)
    from core.commands import load_django

    load_django()
    from django.db import connection, transaction

    from diagnostics.models import Run
    from diagnostics.usage import rollups

    runs = options.receipts // RECEIPTS_PER_RUN
    values = vars(options) | {
        "project": project_id,
        "runs": runs,
        "sessions": runs // RUNS_PER_SESSION,
        "start": start,
        "span": timedelta(days=options.days),
        "per_run": RECEIPTS_PER_RUN,
        "per_session": RUNS_PER_SESSION,
    }
    with connection.cursor() as cursor:
        with transaction.atomic():
            cursor.execute("SET LOCAL session_replication_role = replica; SET LOCAL work_mem = '256MB'")
            for statement in FILL:
                cursor.execute(statement, values)
            cursor.execute("ANALYZE")
            rollups.count(+1, runs=list(Run.objects.values_list("id", flat=True)))
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("CHECKPOINT")
    connection.close_pool()
    return runs * RECEIPTS_PER_RUN


def measure(label, request, target=None, repeats=30):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        request().raise_for_status()
        times.append((time.perf_counter() - began) * 1000)
    goal = f"target: under {target} ms" if target else ""
    print(f"{label:<44} median {statistics.median(times):7.1f} ms   slowest {max(times):7.1f} ms   {goal}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--receipts", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--agents", type=int, default=10)
    parser.add_argument("--models", type=int, default=5)
    options = parser.parse_args()
    start = datetime.now(UTC) - timedelta(days=options.days)
    random.seed(1)

    def moment():
        return (start + timedelta(days=options.days) * random.random() / 2).isoformat()

    with (
        tempfile.TemporaryDirectory() as folder,
        Stack(folder, "--discover", "off", SANDSCOPE_SAMPLE_INTERVAL="3600") as stack,
    ):
        member = stack.member()
        count = fill(stack, member.project["id"], options, start)

        def summary(**query):
            return member.get("/api/runs/usage/summary", params=query)

        def report(receipts):
            usage = {"inputTokens": 5, "outputTokens": 7}
            one = {"at": moment(), "provider": "openai", "model": "gpt-4o", "usage": usage}
            run = {"id": str(random.random()), "agentId": "agent-1", "startedAt": one["at"]}
            return member.post(
                "/api/runs", json=run | {"receipts": [one | {"id": f"r{n}"} for n in range(receipts)]}
            )

        total = summary().json()["total"]
        assert (total["queryCount"], total["inputTokens"]) == (count, count * 100), total
        print(f"{count:,} receipts, and as many tool calls: {vars(options)}")
        measure("Summary of everything", summary, 50)
        measure("Summary since any instant", lambda: summary(since=moment(), timezone="Asia/Shanghai"), 50)
        measure(
            "Summary of one agent since any instant", lambda: summary(since=moment(), agentId="agent-1"), 50
        )
        measure("Recent calls", lambda: member.get("/api/runs/recent-calls"), 10)
        month = {"timezone": "America/Toronto", "since": (datetime.now(UTC) - timedelta(days=30)).isoformat()}
        measure("/v1/usage, last 30 days", lambda: member.get("/v1/usage", params=month), repeats=5)
        measure("/v1/usage, everything", lambda: member.get("/v1/usage"), repeats=3)
        console = signed_in(stack.url)
        console.cookies.set("sandscope_zone", "America/Toronto")
        for path in ("/usage", "/usage?range=365d", "/usage/calls?status=error", "/cost?range=30d"):
            measure(f"Console {path}", lambda path=path: console.get(path), 200, repeats=5)
        measure("/core/v1/cost", lambda: stack.core.get("/core/v1/cost"), 200, repeats=5)
        measure("Reporting a run of 1 receipt", lambda: report(1))
        measure("Reporting a run of 1,000 receipts", lambda: report(1000), repeats=3)


if __name__ == "__main__":
    main()
