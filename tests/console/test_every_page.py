"""Every page in Chromium: light, dark and at phone width, with no script error or serious axe finding."""

import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from django.urls import resolve
from playwright.sync_api import expect

from console import navigation
from tests.diagnostics.reports import receipt, run, usage
from tests.logs.lines import ndjson
from tests.otlp.messages import SPAN, TRACE, document, span
from tests.support.needs import eventually, missing
from tests.support.receiver import Receiver

AXE = Path(__file__).parents[1] / "node_modules/axe-core/axe.min.js"
# They are not pages, or not ours.
SKIPPED = ("-lines", "-csv", "alert", "changelist")
LINES = [
    "\x1b[31mred\x1b[32m green\x1b[33m yellow\x1b[34m blue\x1b[35m magenta\x1b[36m cyan\x1b[30;47m on white",
    '{"level": "error", "msg": "no", "tries": 3}',
    {"kind": "request", "method": "GET", "path": "/" + "long" * 60, "status": 502, "trace_id": TRACE},
    {"kind": "request", "method": "GET", "path": "/", "status": 404, "duration_ms": 2},
    {"kind": "platform", "event": "logs.gap", "lines": 7, "since": "2026-01-01T00:00:00Z"},
]
FINDINGS = """async (rules) => {
    const { violations } = await axe.run({ resultTypes: ["violations"], ...(rules && { runOnly: rules }) });
    return violations.filter(({ impact }) => ["serious", "critical"].includes(impact))
        .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 200)} ${nodes[0].failureSummary}`);
}"""
# A form's fields become its properties, and so can hide what every element has.
SHADOWING = """() => [...document.querySelectorAll("form [name]")]
    .filter(({ name }) => name in HTMLElement.prototype).map(({ name }) => `a field is named ${name}`)"""
OVERFLOW = """async () => {
    await new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)));
    return document.documentElement.scrollWidth - innerWidth;
}"""


def problems_of(page):
    """Each look is checked by the rules that it can change the outcome of."""
    if not AXE.exists():
        missing("axe-core (npm install --prefix tests)")
    page.evaluate(AXE.read_text() + ";0")
    found = page.evaluate(FINDINGS, None) + page.evaluate(SHADOWING)
    page.emulate_media(color_scheme="dark")
    found += [f"dark {one}" for one in page.evaluate(FINDINGS, ["color-contrast", "link-in-text-block"])]
    page.set_viewport_size({"width": 375, "height": 740})
    if (excess := page.evaluate(OVERFLOW)) > 0:
        found.append(f"{excess} px too wide for a phone")
    narrow = ["scrollable-region-focusable", "button-name", "link-name"]
    found += [f"phone {one}" for one in page.evaluate(FINDINGS, narrow)]
    page.emulate_media(color_scheme="light")
    page.set_viewport_size({"width": 1440, "height": 900})
    return found


@pytest.fixture
def filled(stack):
    """The addresses of pages that have something to show."""
    member, now = stack.member(), time.time_ns()
    project = member.project["id"]
    app = member.post("/v1/apps", json={"name": "api"}).json()["id"]
    member.post("/v1/apps/api/logs", content=ndjson(LINES)).raise_for_status()
    stack.core.post(f"/core/v1/projects/{project}/apps/api/instances", json={"address": "127.0.0.1:9"})
    body = {"mode": "openai_hosted", "name": "a-session-with-a-rather-long-name-" * 2, "metadata": {"a": 1}}
    session = stack.core.post(f"/core/v1/projects/{project}/sessions", json=body).json()["id"]
    member.post(
        f"/v1/sandboxes/{session}/exec/exe-start/output", content=ndjson(LINES[:2])
    ).raise_for_status()
    at = datetime.now(UTC).isoformat()
    calls = [{"id": "1", "timestamp": at, "toolName": "Bash", "status": "error", "durationMs": 20}]
    reported = run("run", receipt(at=at, usage=usage(cost=0.5), toolCalls=calls), sessionId=session)
    member.post("/api/runs", json=reported).raise_for_status()
    times = {"startTimeUnixNano": str(now - 10**9), "endTimeUnixNano": str(now)}
    spans = [span(**times), span(**times, spanId="1" * 16, parentSpanId=SPAN, status={"code": 2})]
    member.post("/v1/traces", json=document("traces", spans)).raise_for_status()
    with Receiver() as receiver:
        member.post("/v1/destinations", json={"name": "sink", "endpoint": receiver.url}).raise_for_status()
        member.post("/v1/webhooks", json={"url": receiver.url}).raise_for_status()
        yield [
            f"/sessions/{session}",
            f"/apps/{app}",
            f"/projects/{project}",
            f"/traces/{project}/{TRACE}",
            *(f"/{name}?project={project}" for name in ("logs", "usage", "cost", "traces", "destinations")),
            "/",
        ]
    stack.core.delete(f"/core/v1/projects/{project}")


@pytest.mark.timeout(900)
def test_every_page_that_a_link_leads_to(page, filled):
    page.set_viewport_size({"width": 1440, "height": 900})
    # A refresh in mid-check would take away the elements that are being checked.
    page.route(
        "**/*", lambda route: route.fulfill(status=204) if _is_poll(page, route) else route.continue_()
    )
    waiting, seen, problems = [*filled, "/login"], set(), {}
    while waiting:
        address = waiting.pop(0)
        name = resolve(urlsplit(address).path).url_name
        if name in seen or (name.endswith(SKIPPED) and name != "delete-lines"):
            continue
        seen.add(name)
        assert page.goto(address).ok, address
        expect(page.locator("[data-part=state]", has_text="Loading")).to_have_count(0)
        expect(page.locator(".log-volume:empty")).to_have_count(0)
        waiting += page.eval_on_selector_all("a[href^='/']", "all => all.map(a => a.getAttribute('href'))")
        if found := problems_of(page):
            problems[address] = found
    assert problems == {}
    # The checks do find a fault when there is one.
    page.evaluate("document.querySelector('h1').style.cssText = 'color: #eee'")
    assert [problem.split(":")[0] for problem in problems_of(page)][:1] == ["color-contrast"]
    assert seen >= {name for links in navigation.SIDEBAR.values() for _, name, _ in links}
    assert seen >= {
        *navigation.TABS["App"].values(),
        "node",
        "destination",
        "webhook",
        "edit-rule",
        "network",
    }


def _is_poll(page, route):
    return route.request.url == page.url and not route.request.is_navigation_request()


def test_one_click_leads_from_the_overview_to_an_oom_kill_and_its_last_lines(page, containers):
    script = "echo loading the model; echo one more shard; sleep 2; x=$(yes | head -c 400000000)"
    container = containers.run(script, mem_limit="16m", memswap_limit="16m")
    container.wait()
    link = page.get_by_role("link", name=f"{container.name} was killed for lack of memory")
    eventually(lambda: page.goto("/") and link.count())
    link.click()
    expect(page.locator("#report")).to_contain_text("The kernel killed it for lack of memory")
    expect(page.locator(".stat", has_text="Peak memory")).to_contain_text("of 16 MiB")
    expect(page.locator(".log-text")).to_contain_text(["loading the model", "one more shard"])
    if AXE.exists():
        assert problems_of(page) == []
