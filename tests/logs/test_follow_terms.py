"""What a follow gives, and whose limit it counts against, through the running product."""

import json
from contextlib import ExitStack

import pytest

from tests.logs.lines import LOG, ndjson


@pytest.fixture
def client(stack):
    client = stack.member()
    client.post("/v1/apps", json={"name": "api"})
    return client


def follow(client, headers=None, **query):
    return client.stream("GET", LOG, params={"follow": "true", **query}, headers=headers)


def test_the_limit_on_followers_covers_all_the_accounts_projects(stack, client):
    account = client.project["account_id"]
    stack.core.patch(f"/core/v1/accounts/{account}", json={"plan": "free"}).raise_for_status()
    name = f"{client.project['name']}-sibling"
    stack.core.post("/core/v1/projects", json={"name": name, "account_id": account}).raise_for_status()
    sibling = stack.member(name)
    sibling.post("/v1/apps", json={"name": "api"})
    with ExitStack() as held:
        answers = [held.enter_context(follow(each)).status_code for each in [client, sibling] * 3]
    assert answers == [200] * 5 + [429]


def test_a_follow_has_no_default_limit_and_gives_lines_that_are_not_kept(client):
    client.patch("/v1/apps/api", json={"logs": {"keep": False}}).raise_for_status()
    texts = [str(number) for number in range(1500)]
    with follow(client, kind="output") as response:
        client.post(LOG, content=ndjson(texts)).raise_for_status()
        lines = (json.loads(line) for line in response.iter_lines() if line.strip())
        assert [next(lines)["message"] for _ in texts] == texts


def test_a_follow_of_events_resumes_from_the_last_id(client):
    def first_event(response):
        rows = (row.split(": ", 1) for row in response.iter_lines() if row.startswith(("id", "data")))
        event = dict([next(rows), next(rows)])
        return event["id"], json.loads(event["data"])["message"]

    events = {"Accept": "text/event-stream"}
    with follow(client, events) as response:
        client.post(LOG, content=ndjson(["a", "b"])).raise_for_status()
        id, message = first_event(response)
    with follow(client, events | {"Last-Event-ID": id}) as resumed:
        assert (message, first_event(resumed)[1]) == ("a", "b")
