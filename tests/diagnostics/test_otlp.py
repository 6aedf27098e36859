import json
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
from django.db import connection, transaction

from core import applications, sessions
from core.audit import SYSTEM
from diagnostics.models import AwaitedSpan, Run
from tests.conftest import client_with, key_client
from tests.diagnostics.otlp import TRACE, claude, codex, event, gen_ai, send, span
from tests.diagnostics.reports import health, recent, summary, tokens, usage
from tests.logs.lines import body_of, read

LOG = "/v1/apps/agent/logs"
CANARY = "canary-7f3a"
COMPLETED = {"event.kind": "response.completed"}


def total(client):
    return summary(client)["total"]


@pytest.mark.parametrize("written", ["cache_creation", "cache_write"])
def test_gen_ai_input_loses_its_cached_part(member, session, written):
    cache = {"usage__cache_read__input_tokens": "128955", f"usage__{written}__input_tokens": 1253.0}
    send(member, span(1, 0, gen_ai("chat", 130_213, 7, **cache)), session=session)
    assert total(member) == usage(5, 7, 128_955, 1253, cost=0) | {"queryCount": 1}
    assert tokens(session) == (130_213, 7)


def test_a_trace_counts_once_in_any_order_and_when_sent_again(
    member, session, django_capture_on_commit_callbacks
):
    trace = [
        span(1, 0, gen_ai("invoke_agent", 30, 3, agent__name="planner")),
        span(2, 1, {}),
        span(3, 2, {}),
        span(4, 3, gen_ai("chat", 30, 3)),
        span(5, 4, gen_ai("chat", 30, 3)),
    ]
    counted = {"agentId": "planner", "queryCount": 1} | usage(30, 3, cost=0)
    for order in permutations([trace[:1], trace[1:2], trace[2:3], trace[3:]]):
        with transaction.atomic():
            for batches in (order, [trace]):
                for batch in batches:
                    with django_capture_on_commit_callbacks(execute=True):
                        send(member, *batch, session=session)
                assert (summary(member)["byAgent"], tokens(session)) == ([counted], (30, 3))
                assert not AwaitedSpan.objects.exists()
            transaction.set_rollback(True)


@pytest.mark.django_db(transaction=True)
def test_both_levels_count_until_the_plain_span_between_them_arrives(member, project, outsider):
    send(member, span(3, 2, gen_ai("chat", 30)))
    send(key_client(project, user_id="sam"), span(1, 0, gen_ai("invoke_agent", 31)))
    send(outsider, span(2, 1, {}))
    assert member.get("/v1/usage").json()["total"]["inputTokens"] == 61
    send(member, span(2, 1, {}))
    assert member.get("/v1/usage").json()["total"]["inputTokens"] == 30


@pytest.mark.django_db(transaction=True)
def test_a_trace_counts_once_when_its_spans_arrive_at_once(member):
    def deliver(record):
        try:
            send(client_with(member.secret), record)
        finally:
            connection.close()

    ends = [span(1, 0, gen_ai("chat", 100)), span(5, 4, gen_ai("chat", 1))]
    rest = [span(2, 1, {}), span(3, 2, {}), span(4, 3, {}), span(6, 0, gen_ai("chat", 1))]
    with ThreadPoolExecutor(4) as pool:
        for number, order in enumerate(permutations(rest), 1):
            for records in (ends, order):
                list(pool.map(deliver, [record | {"traceId": f"{number:032x}"} for record in records]))
    assert total(member)["inputTokens"] == 2 * 24


def test_an_agents_own_total_counts_when_no_call_beneath_it_does(member):
    tool = gen_ai("execute_tool", tool__name="search", tool__call__id="call-1")
    send(member, span(3, 2, gen_ai("embeddings", 4)), span(2, 1, tool, error="no index"))
    send(member, span(1, 0, gen_ai("invoke_agent", 30, 3)))
    assert total(member)["inputTokens"] == 34
    (call,) = recent(member)
    del call["timestamp"]
    expected = {"id": "call-1", "toolName": "search", "status": "error", "durationMs": 25}
    assert call == expected | {"agentId": "agent", "runId": TRACE}


def test_claude_code_counts_its_events_and_not_its_spans(member, session):
    counts = {
        "input_tokens": "5",
        "output_tokens": 7,
        "cache_read_tokens": "100",
        "cache_creation_tokens": 20,
    }
    events = [
        claude("user_prompt", prompt_length=3),
        claude("api_request", model="claude-sonnet-4-5", cost_usd="0.01", **counts),
        claude("api_request", model="claude-sonnet-4-5", cost_usd=0.02, **counts),
        claude("api_request", model="claude-haiku-4-5", input_tokens=1000, query_source="agent:custom"),
        claude("tool_result", tool_name="Bash", success="false", duration_ms="12"),
    ]
    for _ in range(2):
        send(member, *events, session=session)
    send(member, span(1, 0, gen_ai("chat", 125, 7), name="claude_code.llm_request"), session=session)
    assert total(member) == usage(1010, 14, 200, 40, cost=0.03) | {"queryCount": 3}
    assert tokens(session) == (250, 14)
    assert [(call["runId"], call["status"], call["durationMs"]) for call in recent(member)] == [
        ("p1", "error", 12)
    ]


def test_codex_counts_each_completion_once_in_the_session_that_sent_it(member, project, session):
    counts = {"input_token_count": "120", "output_token_count": "7", "cached_token_count": 100}
    events = [
        codex("sse_event", COMPLETED | {"duration_ms": "3"}),
        codex("sse_event", COMPLETED | counts),
        codex("tool_result", {"tool_name": "shell", "call_id": "k1", "success": "true", "duration_ms": "4"}),
    ]
    for _ in range(2):
        send(member, *events, session=session)
    send(member, span(1, 0, gen_ai("chat", 120, 7) | {"codex.usage.total_tokens": 127}))
    assert total(member) == usage(20, 7, 100, cost=0) | {"queryCount": 1}
    assert [(call["id"], call["status"]) for call in recent(member)] == [("k1", "success")]
    resumed = sessions.create_session(project)
    send(member, codex("sse_event", COMPLETED | {"input_token_count": 9}), session=resumed)
    assert (tokens(session), tokens(resumed)) == ((120, 7), (9, 0))


@pytest.mark.parametrize("count", [-1, "NaN", "inf", "1e400", 1.5, "many", True])
def test_a_bad_count_rejects_its_record_by_name(member, count):
    answer = send(member, span(1, 0, gen_ai("chat", count)), span(2, 0, gen_ai("chat", 3)))["partialSuccess"]
    assert int(answer["rejectedSpans"]) == 1 and "gen_ai.usage.input_tokens" in answer["errorMessage"]
    assert total(member)["inputTokens"] == 3


def test_odd_names_are_stored(member):
    send(member, span(1, 0, gen_ai("chat", 3, response__model="a\0" + "é" * 900)))
    assert summary(member)["byModel"][0]["model"] == "a\ufffd" + "é" * 198


def test_an_ordinary_apps_events_are_left_alone(member):
    send(member, event("api_request", {"path": "/x", "body": "kept"}, "GET /x"))
    (line,) = read(member, LOG)
    assert (line["message"], line["attributes"]["body"]) == ("GET /x", "kept")
    assert not Run.objects.exists()


@pytest.mark.parametrize("keep", [False, True])
def test_content_is_stored_only_if_the_app_opts_in(member, project, keep):
    applications.create_app(project, "agent", keep_agent_content=keep, actor=SYSTEM)
    names = ["input.messages", "output.messages", "system_instructions", "prompt", "completion.0.content"]
    tool = gen_ai("execute_tool", tool__call__arguments=CANARY, tool__call__result=CANARY)
    logs = [
        claude("user_prompt", prompt=CANARY, prompt_text=CANARY),
        claude("tool_result", tool_name="Bash", tool_parameters=CANARY, tool_input=CANARY, error=CANARY),
        claude("api_request_body", body=CANARY),
        event("user_prompt", {"prompt": CANARY}, CANARY),
        codex("user_prompt", {"prompt": CANARY}),
        codex("tool_result", {"tool_name": "shell", "arguments": CANARY, "output": CANARY}),
        codex("agent_response", {"response": CANARY}),
        event("gen_ai.choice", {}, {"content": CANARY}),
        event("gen_ai.client.inference.operation.details", {"gen_ai.input.messages": CANARY}),
    ]
    spans = [
        span(1, 0, gen_ai("chat", 3) | {f"gen_ai.{name}": CANARY for name in names}),
        span(2, 1, tool, events={"gen_ai.tool.message": {"content": CANARY}}),
        span(6, 1, gen_ai("chat"), events={"gen_ai.choice": {"message.content": CANARY}}),
        span(3, 1, {"user_prompt": CANARY}, name="claude_code.interaction"),
        span(
            4,
            3,
            {"full_command": CANARY},
            name="claude_code.tool",
            events={"tool.output": {"stdout": CANARY}},
        ),
        span(5, 1, {"openinference.span.kind": "LLM", "input.value": CANARY}),
    ]
    for record in logs + spans:
        send(member, record)
    stored = body_of(member.get(LOG)) + member.get(f"/v1/traces/{TRACE}").content
    assert stored.count(CANARY.encode()) == (json.dumps(logs + spans).count(CANARY) if keep else 0)
    assert stored.count(b"Bash") == stored.count(b"gen_ai.usage.input_tokens") == 1
    assert len(recent(member)) == 3


@pytest.mark.parametrize(
    "record, reason, subcategory",
    [
        (
            lambda: claude("api_error", error="getaddrinfo ENOTFOUND api.anthropic.com"),
            "request_failed",
            "dns",
        ),
        (
            lambda: claude("api_error", error="Connection error.", status_code="undefined"),
            "request_failed",
            None,
        ),
        (lambda: claude("api_error", error="504 upstream timeout", status_code=504), "request_ok", None),
        (lambda: claude("api_error", error="Request was aborted."), "init", None),
        (lambda: claude("api_error", error="read ECONNRESET", ago=7200), "init", None),
        (
            lambda: codex("api_request", {"error.message": "Connection refused (os error 111)"}),
            "request_failed",
            "refused",
        ),
        (lambda: codex("api_request", {"http.response.status_code": 429}), "request_ok", None),
        (
            lambda: codex("sse_event", {"error.message": "idle timeout waiting for SSE"}),
            "stream_stall",
            "stream_interrupted",
        ),
        (lambda: span(1, 0, gen_ai("chat") | {"error.type": "APITimeoutError"}), "request_failed", "timeout"),
        (
            lambda: span(1, 0, gen_ai("chat"), error="[SSL: CERTIFICATE_VERIFY_FAILED]"),
            "request_failed",
            "tls",
        ),
        (lambda: span(1, 0, gen_ai("chat") | {"error.type": "500"}, error="timeout"), "request_ok", None),
        (lambda: span(1, 0, gen_ai("execute_tool"), error="timeout"), "init", None),
    ],
)
def test_errors_feed_the_network_monitor(member, record, reason, subcategory):
    send(member, record())
    assert (health(member)["reason"], health(member).get("subcategory")) == (reason, subcategory)


def test_a_failure_sent_again_does_not_undo_the_recovery(member):
    failure = claude("api_error", error="read ECONNRESET", ago=5)
    for record in (failure, claude("api_request", input_tokens=1), failure):
        send(member, record)
    assert (health(member)["status"], health(member)["seq"]) == ("online", 2)


def test_two_hosts_that_fail_at_one_instant_are_two_failures(member):
    first, second = (claude("api_error", error=f"getaddrinfo ENOTFOUND {name}.test") for name in "ab")
    for _ in range(2):
        send(member, first, second | {"timeUnixNano": first["timeUnixNano"]})
        assert (health(member)["reason"], health(member)["seq"]) == ("multi_host_dns", 2)
