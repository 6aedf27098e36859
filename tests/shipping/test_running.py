"""Shipping through the running product."""

import itertools
import json
import threading
import uuid

import httpx

from tests.support.needs import eventually
from tests.support.stack import Stack

# Prints its number each time it is sent SIGUSR1.
ON_SIGNAL = "n=0; trap 'n=$((n+1)); echo $n' USR1; echo 0; while :; do sleep 99 & wait; done"
COUNTER = "n=0; trap 'echo end; exit' TERM; while :; do n=$((n+1)); echo $n; sleep 0.02; done"


def lines(client, path, **query):
    try:
        response = client.get(path, params={"limit": 100_000, **query})
    except httpx.TransportError:
        return []
    return [json.loads(line) for line in response.text.splitlines()] if response.status_code == 200 else []


def messages(client, path, **query):
    return [line["message"] for line in lines(client, path, kind="output", **query)]


def test_a_removed_containers_lines_reach_its_session(stack, containers):
    member, session = stack.member(), str(uuid.uuid4())
    labels = {"sandscope.project": member.project["name"], "sandscope.session": session}
    containers.run("echo out; sleep 0.01; echo err >&2", labels=labels, auto_remove=True)
    path = f"/v1/sandboxes/{session}/exec/exe-start/output"
    eventually(lambda: len(lines(member, path)) >= 2)
    found = sorted((line["stream"], line["message"]) for line in lines(member, path))
    assert found == [("stderr", "err"), ("stdout", "out")]


def test_containers_that_print_and_vanish_at_once(stack, containers):
    member, path = stack.member(), "/v1/apps/jobs/logs"
    labels = {"sandscope.project": member.project["name"], "sandscope.app": "jobs"}
    for number in range(4):
        containers.run(f"echo {number}", labels=labels, auto_remove=True, tty=number % 2 == 0)
    eventually(lambda: len(messages(member, path)) >= 4)
    assert sorted(messages(member, path)) == ["0", "1", "2", "3"]
    assert lines(member, path, event="logs.gap") == []


def test_output_is_not_read_while_it_is_off(stack, containers):
    member, path = stack.member(), "/v1/apps/api/logs"
    container = containers.run(
        ON_SIGNAL, labels={"sandscope.project": member.project["name"], "sandscope.app": "api"}
    )

    def switch(on):
        # `keep` goes with it because `logs_state` shows when the node has learnt.
        member.patch("/v1/apps/api", json={"logs": {"output": on, "keep": on}}).raise_for_status()
        eventually(
            lambda: [row["for_good"] for row in member.get("/v1/apps/api").json()["logs_state"]] == [on]
        )

    def print_next():
        before = container.logs()
        container.kill("USR1")
        eventually(lambda: container.logs() != before)
        return container.logs().split()[-1].decode()

    eventually(lambda: messages(member, path) == ["0"])
    switch(on=False)
    print_next()
    switch(on=True)
    eventually(lambda: print_next() and len(messages(member, path)) > 1)
    assert "1" not in messages(member, path)
    assert lines(member, path, kind="output")[0]["instance"] == container.name


def test_no_acknowledged_line_is_lost_or_doubled_by_kill_9(tmp_path, containers):
    acknowledged, stop = [], threading.Event()

    def write():
        """Sends each batch until it is acknowledged, as a careful client does."""
        for batch in itertools.takewhile(lambda _: not stop.wait(0.02), itertools.count()):
            texts = [f"{batch}.{number}" for number in range(20)]
            body = "\n".join(json.dumps({"message": text}) for text in texts)
            eventually(lambda: posted(body, str(batch)), timeout=120)  # noqa: B023
            acknowledged.extend(texts)

    def posted(body, key):
        try:
            return member.post(
                "/v1/apps/posted/logs", content=body, headers={"Idempotency-Key": key}
            ).is_success
        except httpx.TransportError:
            return False

    def both_advance():
        sent, read = len(acknowledged), len(container.logs().split())
        eventually(lambda: len(acknowledged) > sent + 40 and len(messages(member, printed)) > read + 5, 120)

    with Stack(tmp_path, "--discover", "labelled") as stack:
        member, printed = stack.member(), "/v1/apps/printed/logs"
        member.post("/v1/apps", json={"name": "posted"}).raise_for_status()
        labels = {"sandscope.project": member.project["name"], "sandscope.app": "printed"}
        container = containers.run(COUNTER, labels=labels)
        writer = threading.Thread(target=write, daemon=True)
        writer.start()
        try:
            for role in ("web", "node", "postgres"):
                both_advance()
                stack.child(role).kill()
            both_advance()
        finally:
            stop.set()
        writer.join()
        container.stop()
        eventually(lambda: "end" in messages(member, printed))

        assert messages(member, printed) == container.logs().decode().split()
        assert messages(member, "/v1/apps/posted/logs") == acknowledged
        assert lines(member, "/v1/logs", event="logs.gap") == []
