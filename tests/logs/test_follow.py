"""Through the running product."""

import json
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection

import pytest
from django.db import connection, transaction

from core.errors import TooMany
from core.models import Plan
from logs import followers, ingest, query, sequence
from tests.logs.lines import LOG, ndjson
from tests.support.needs import eventually


@pytest.fixture
def client(stack):
    client = stack.member()
    client.post("/v1/apps", json={"name": "api"})
    client.write = lambda lines: client.post(LOG, content=ndjson(lines)).raise_for_status()
    return client


@contextmanager
def following(client, **query):
    with client.stream("GET", LOG, params={"follow": "true", **query}) as response:
        assert response.status_code == 200
        yield (json.loads(line) for line in response.iter_lines() if line.strip())


def take(lines, count):
    return [next(lines)["message"] for _ in range(count)]


def test_a_follow_starts_now_or_where_asked_and_gets_late_lines(client):
    client.write(["a", "b"])
    first = json.loads(client.get(LOG).text.splitlines()[0])
    with (
        following(client) as now,
        following(client, tail=1) as tail,
        following(client, since="1h", exclude="c") as since,
        following(client, cursor=first["cursor"], limit=2) as limited,
    ):
        client.write(["c"])
        assert take(now, 1) == ["c"]
        assert take(tail, 2) == ["b", "c"]
        assert take(since, 2) == ["a", "b"]
        assert [line["message"] for line in limited] == ["b", "c"]
        client.write([{"ts": (datetime.now(UTC) - timedelta(seconds=30)).isoformat(), "message": "late"}])
        assert take(now, 1) == take(tail, 1) == take(since, 1) == ["late"]


def test_bodies_of_any_size_and_framing_are_taken_and_streamed_back(client):
    client.write(["small"])
    client.write(["x" * 100_000] * 60)
    client.post(LOG, content=iter([b'{"message":', b'"chunked"}'])).raise_for_status()
    answer = client.get(LOG)
    assert [len(json.loads(line)["message"]) for line in answer.text.splitlines()] == [5, *[100_000] * 60, 7]
    assert (answer.headers["Cache-Control"], answer.headers["X-Content-Type-Options"]) == (
        "no-store",
        "nosniff",
    )


def test_a_revoked_key_and_a_deleted_app_end_streams(stack, client):
    keys = f"/core/v1/projects/{client.project['id']}/keys"
    key = stack.core.post(keys, json={"name": "brief", "scopes": ["read"]}).json()
    with following(stack.client(key["key"])) as revoked, following(client) as other:
        stack.core.delete(f"{keys}/{key['id']}").raise_for_status()
        assert list(revoked) == []
        client.write(["after"])
        assert take(other, 1) == ["after"]
        client.delete("/v1/apps/api").raise_for_status()
        assert list(other) == []


def test_the_accounts_limit_is_freed_on_disconnect(stack, client):
    account = f"/core/v1/accounts/{client.project['account_id']}"
    stack.core.patch(account, json={"plan": "free"}).raise_for_status()

    def status():
        with client.stream("GET", LOG, params={"follow": "true"}) as response:
            return response.status_code

    with ExitStack() as held:
        for _ in range(5):
            held.enter_context(following(client))
        assert status() == 429
        operators = f"/core/v1/projects/{client.project['id']}/apps/api/logs?follow=true"
        assert held.enter_context(stack.core.stream("GET", operators)).status_code == 200
    eventually(lambda: status() == 200, timeout=10)


def test_more_idle_followers_than_database_connections(client):
    with ExitStack() as held:
        streams = [held.enter_context(following(client)) for _ in range(45)]
        client.write(["a"])
        assert client.get("/v1/apps/api").status_code == 200
        assert [take(lines, 1) for lines in streams] == [["a"]] * 45


def test_a_follower_that_stops_reading_holds_up_nobody_and_resumes_by_cursor(stack, client):
    with closing(HTTPConnection("127.0.0.1", stack.port)) as stalled, following(client) as lively:
        stalled.request("GET", f"{LOG}?follow=true", headers={"Authorization": f"Bearer {client.secret}"})
        received = stalled.getresponse()
        for n in range(20):
            client.write([f"{n} {'x' * 100_000}"] * 8)
            assert {text.split()[0] for text in take(lively, 8)} == {str(n)}
        last = [json.loads(received.readline()) for _ in range(3)][-1]
    with following(client, cursor=last["cursor"], limit=157) as resumed:
        assert [int(line["message"].split()[0]) for line in resumed] == [n // 8 for n in range(3, 160)]


def test_a_crashed_process_frees_its_places(project, clock):
    account = project.account
    account.plan = Plan(max_followers=2)
    alive, _crashed = followers.claim(account), followers.claim(account)
    clock(seconds=10)
    followers.renew([alive])
    clock(seconds=10)
    followers.claim(account)
    with pytest.raises(TooMany):
        followers.claim(account)


@pytest.mark.django_db(transaction=True)
def test_no_reader_skips_an_earlier_write_that_commits_late(app):
    def later():
        ingest.append(app.log, [{"message": "second"}])
        connection.close()

    def waiting():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()[0]

    writer = threading.Thread(target=later)
    with transaction.atomic():
        ingest.append(app.log, [{"ts": time.time_ns(), "message": "first"}])
        writer.start()
        eventually(waiting)
    writer.join()
    assert [line["message"] for line in query.read(app.log)] == ["first", "second"]
    assert sequence.read_after(app.log, 0).table["seq"].to_pylist() == [1, 2]
