"""Data as a release stored it, with the answers that it gave. Every later version must give them too.

    uv run python -m tests.operations.saved_data save tests/operations/saved/VERSION

Save a new set for each release, and never change an old one.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import time_machine

from core.commands.maintenance import database
from core.stack.roles import sandscope
from tests.benchmarks.fleet import stack_with_orm
from tests.diagnostics.reports import receipt, run, usage
from tests.support.needs import eventually
from tests.support.receiver import Receiver
from tests.support.stack import CORE_KEY

TRACE = "5a" * 16
# Set from outside, so that the backup holds no key that was ever real.
SECRETS = {
    "SANDSCOPE_CORE_KEY": CORE_KEY,
    "SANDSCOPE_ENCRYPTION_KEYS": "A" * 43 + "=",
    **dict.fromkeys(
        ("SANDSCOPE_SECRET_KEY", "SANDSCOPE_METRICS_KEY", "SANDSCOPE_LOCAL_NODE_KEY"), "for-tests"
    ),
}
PROJECT_KEY = "project-key-for-tests"


def lines(member, app, made):
    body = "".join(json.dumps(line) + "\n" for line in made)
    member.post(f"/v1/apps/{app}/logs", content=body).raise_for_status()


def fill(stack, receiver):
    """One of each stored form: a sealed block, a block, a batch, packed and recent samples, and so on."""
    from core import keys
    from core.models import Key, Node, Session
    from logs.models import Block
    from telemetry import samples

    member, start = stack.member(), int(time.time())
    for app in ("sealed", "compacted", "fresh"):
        member.post("/v1/apps", json={"name": app})
    lines(member, "sealed", ({"message": f"naïve line {n} " + "long " * 400} for n in range(2500)))
    request = {"kind": "request", "method": "GET", "path": "/café", "duration_ms": 1.5, "wake": {"ms": 7}}
    lines(
        member,
        "compacted",
        (request | {"status": 200 + n % 4 * 100, "request_id": f"r{n}"} for n in range(2500)),
    )
    env = stack.env | {"GLAC_URL": stack.url, "GLAC_API_KEY": member.secret}
    subprocess.run(sandscope("run", "--", "sh", "-c", "echo first; sleep 5; exit 3"), env=env)
    session = Session.objects.get()
    with time_machine.travel(time.time() + 3598):
        samples.pack()
    call = {"id": "c1", "timestamp": "2026-10-01T10:00:00Z", "toolName": "Read"}
    spent = receipt(usage=usage(cost=0.25), toolCalls=[call])
    member.post("/api/runs", json=run("run-1", spent, sessionId=str(session.id))).raise_for_status()
    member.put("/api/agents/coder/input-config", json={"manual": True}).raise_for_status()
    span = {"traceId": TRACE, "spanId": "cd" * 8, "name": "GET", "startTimeUnixNano": str(time.time_ns())}
    member.post("/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
    eventually(lambda: Block.objects.count() == 2)
    lines(member, "fresh", [{"message": "日本語", "stream": "stderr", "attributes": {"n": 1}}])
    member.post(
        "/v1/destinations", json={"name": "out", "endpoint": receiver.url, "headers": {"X-Key": "kept"}}
    )
    Key.objects.filter(session=None).update(digest=keys.digest(PROJECT_KEY))
    Node.objects.update(name="local")
    cursor = member.get(
        "/v1/apps/sealed/logs?limit=1", headers={"Authorization": f"Bearer {PROJECT_KEY}"}
    ).json()["cursor"]
    operator = f"/core/v1/projects/{session.project_id}/sessions/{session.id}"
    return [
        *("/v1/apps/sealed/logs?contains=line+2499", f"/v1/apps/sealed/logs?limit=1&cursor={cursor}"),
        *("/v1/apps/compacted/logs?status=5xx&tail=2", "/v1/apps/compacted/logs?request_id=r77"),
        *("/v1/apps/fresh/logs", "/v1/apps/sealed/logs/usage?days=1", "/v1/apps/compacted/metrics?from=3m"),
        *(
            f"/v1/sandboxes/{session.id}/exec/exe-start/output",
            f"/v1/traces/{TRACE}",
            "/v1/audit",
            "/v1/account",
        ),
        *("/api/runs/usage/summary", "/api/runs/recent-calls", "/api/agents/coder/input-config"),
        *(f"{operator}/report", f"{operator}/runtime-history?start={start}&end={int(time.time())}"),
    ]


def answers(backup, paths, at):
    """Restores it into the data directory, and reads as if it were still the time of the backup."""
    subprocess.run(sandscope("restore", backup), check=True, stdout=subprocess.DEVNULL)
    with database():
        from django.test import Client

        from core import setup
        from destinations import sealing
        from destinations.models import Destination

        with time_machine.travel(at, tick=False):
            setup.migrate()
            found = {"headers": [sealing.unseal(Destination.objects.get().sealed)]}
            for path in paths:
                key = CORE_KEY if path.startswith("/core") else PROJECT_KEY
                response = Client().get(
                    path, headers={"Authorization": f"Bearer {key}", "X-Agent-Service-Token": key}
                )
                body = b"".join(response)
                assert response.status_code == 200 and body, (path, body)
                found[path] = [json.loads(line) for line in body.splitlines()]
    return found


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.argument("folder", type=Path)
def save(folder):
    folder.mkdir()
    os.environ.update(SECRETS)
    with stack_with_orm() as stack, Receiver() as receiver:
        asked = {"paths": fill(stack, receiver), "at": time.time()}
        subprocess.run(sandscope("backup", folder / "backup.tar"), env=stack.env, check=True)
    (folder / "asked.json").write_text(json.dumps(asked, indent=1) + "\n")
    (folder / "answers.json").write_bytes(read_in_a_new_install(folder))


@main.command()
@click.argument("folder", type=Path)
def read(folder):
    found = answers(folder / "backup.tar", **json.loads((folder / "asked.json").read_text()))
    print(json.dumps(found, indent=1))


def read_in_a_new_install(folder):
    with tempfile.TemporaryDirectory() as data:
        env = os.environ | SECRETS | {"SANDSCOPE_DATA_DIR": data, "SANDSCOPE_SAMPLE_INTERVAL": "1"}
        command = [sys.executable, "-m", "tests.operations.saved_data", "read", folder]
        return subprocess.check_output(command, env=env, cwd=Path(__file__).parents[2])


if __name__ == "__main__":
    main()
