"""Export through the running product, with its real worker and beat."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.destinations.conftest import Collector, status
from tests.otlp import messages
from tests.support.needs import eventually, program
from tests.support.stack import Stack


def post(member, lines):
    member.post(
        "/v1/apps/api/logs", content="\n".join(json.dumps({"message": line}) for line in lines)
    ).raise_for_status()


def prepared(stack):
    member = stack.member()
    member.post("/v1/apps", json={"name": "api"})
    return member


def add(member, name, collector, signals=("logs",)):
    member.post(
        "/v1/destinations", json={"name": name, "endpoint": collector.url, "signals": signals}
    ).raise_for_status()


def test_concurrent_writers_reach_a_healthy_receiver_while_many_others_hang(stack):
    member, release = prepared(stack), threading.Event()
    with Collector() as healthy, Collector() as hanging, ExitStack() as cleanup:
        cleanup.callback(stack.core.delete, f"/core/v1/projects/{member.project['id']}")
        cleanup.callback(release.set)
        # More than the worker has threads.
        for number in range(18):
            add(member, f"hanging-{number}", hanging)
        add(member, "sink", healthy, ["logs", "traces"])
        held = []
        hanging.answer = lambda call: held.append(call) or (release.wait() and 200)
        post(member, ["first"])
        eventually(lambda: len(held) >= 18)
        batches = [[f"{batch} {line}" for line in range(20)] for batch in range(24)]
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda lines: post(member, lines), batches))
        member.post("/v1/traces", json=messages.document("traces", [messages.span()]))
        eventually(lambda: status(member)["today"]["sent"] == {"logs": 481, "metrics": 0, "traces": 1})
        assert set(healthy.messages) == {"first", *(line for lines in batches for line in lines)}


def test_a_failing_destination_reaches_a_webhook(stack):
    member = prepared(stack)
    with Collector() as collector, Collector() as hook:
        member.post("/v1/webhooks", json={"url": hook.url, "events": ["destination.*"]})
        add(member, "sink", collector)
        collector.answer = lambda call: 401
        hook.answer = lambda call: 200 if hook.calls else 500
        post(member, ["refused"])
        eventually(lambda: len(hook.calls) == 2)
        member.delete("/v1/destinations/sink")
    assert json.loads(hook.calls[1].body)["type"] == "destination.failing"


def certificate(folder):
    """A new one for loopback, in one file with its key."""
    command = "req -x509 -newkey ed25519 -nodes -subj /CN=sink -addext subjectAltName=IP:127.0.0.1"
    folder.mkdir()
    both = folder / "both.pem"
    subprocess.run([program("openssl"), *command.split(), "-keyout", both, "-out", both], check=True)
    return both


def test_a_worker_killed_in_mid_batch_loses_nothing_over_https(tmp_path):
    trusted, unknown = certificate(tmp_path / "trusted"), certificate(tmp_path / "unknown")
    with (
        Stack(tmp_path, "--discover", "off", SSL_CERT_FILE=str(trusted)) as stack,
        Collector(certificate=trusted) as collector,
        Collector(certificate=unknown) as impostor,
    ):
        member, worker = prepared(stack), stack.child("worker")
        refused = member.post("/v1/destinations", json={"name": "impostor", "endpoint": impostor.url})
        assert (refused.status_code, "TLS" in refused.text, impostor.calls) == (422, True, [])
        add(member, "sink", collector)

        def kill_once(call):
            collector.answer = lambda call: 200
            worker.kill()

        collector.answer = kill_once
        lines = [f"line {number}" for number in range(100)]
        post(member, lines[:99])
        eventually(lambda: not worker.is_running() and stack.child("worker"))
        post(member, lines[99:])
        eventually(lambda: status(member)["today"]["sent"]["logs"], timeout=120)
        assert collector.messages == lines
        assert (status(member)["today"]["sent"]["logs"], status(member)["pending"]) == (100, 0)
