"""The log view, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.logs.lines import ndjson


class Log:
    def __init__(self, stack, page):
        self.member, self.page = stack.member(), page
        self.path = "/apps/" + self.member.post("/v1/apps", json={"name": "api"}).json()["id"]
        self.rows = page.locator("[data-part=rows] .log-text")
        self.pane = page.locator("[data-part=scroller]")

    def write(self, lines, app="api"):
        assert self.member.post(f"/v1/apps/{app}/logs", content=ndjson(lines)).json()["dropped"] == 0

    def count(self, start, stop):
        self.write(f"line {n}" for n in range(start, stop))


@pytest.fixture
def log(stack, page):
    return Log(stack, page)


def test_text_stays_text_and_only_colours_survive(log, page):
    markup = "<script>document.title = 'owned'</script><img src=x>"
    log.write(
        [
            markup,
            {"kind": "request", "method": "GET", "path": f"/{markup}", "status": 500, "instance": markup},
            "\x1b[?1h\x1b]0;a title\x07\x1b[1;31mred\x1b[0m \x1b[38;5;46mgreen\x1b[m\x1b[2K\x08 plain\r",
            '{"msg": "paid", "id": 12345678901234567890, "to": {"name": "\\u001b]0;x\\u0007Ada"}}',
        ]
    )
    page.goto(log.path)
    expect(log.rows).to_have_count(4)
    texts = log.rows.all_text_contents()
    assert texts[0] == markup
    assert markup in texts[1]
    assert texts[2] == "red green plain"
    assert texts[3].startswith("paid id=12345678901234567890 to=")
    expect(page.locator(".ansi-bold.ansi-1")).to_have_text("red")
    expect(page.locator(".ansi-2")).to_have_text("green")
    assert page.locator(".log img").count() == 0

    log.rows.last.click()
    expect(page.locator(".log-details pre")).to_contain_text('\n  "id": 12345678901234567890,\n')


def test_a_search_highlights_shows_context_and_downloads(log, page):
    log.count(0, 50)
    log.write(["a Needle (1)"])
    log.count(50, 100)
    page.goto(log.path)
    page.fill("[name=icontains]", "needle (")
    page.press("[name=icontains]", "Enter")
    expect(log.rows).to_have_text(["a Needle (1)"])
    expect(page.locator("mark")).to_have_text("Needle (")
    assert page.url.endswith("?icontains=needle+%28")

    log.pane.press("ArrowUp")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Lines around this one").click()
    around = page.locator("dialog .log-text")
    expect(around).to_have_count(61)
    assert around.all_text_contents()[29:32] == ["line 49", "a Needle (1)", "line 50"]
    expect(page.locator("dialog .chosen")).to_contain_text("Needle")
    page.keyboard.press("Escape")

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert json.loads(download.value.path().read_text())["message"] == "a Needle (1)"


def test_it_follows_pauses_and_says_what_it_skipped(log, page):
    page.goto(log.path)
    expect(page.get_by_text("No lines yet")).to_be_visible()
    log.count(0, 90)
    expect(log.rows).to_have_count(90)

    log.pane.evaluate("pane => pane.scrollTop = 300")
    expect(page.locator(".log-resume")).to_be_visible()
    log.count(90, 890)
    expect(page.locator(".log-resume")).to_have_text("Paused · 800 new lines")
    assert log.rows.count() == 90
    page.locator(".log-resume").click()
    expect(page.locator(".skipped")).to_contain_text("300 lines skipped")
    assert log.rows.all_text_contents()[89:91] == ["line 89", "line 390"]

    for end in range(1390, 3000, 500):
        log.count(end - 500, end)
        expect(log.rows.last).to_have_text(f"line {end - 1}")
    assert log.rows.count() == 2000


def test_older_lines_come_on_scroll_each_once(log, page):
    log.count(0, 450)
    page.goto(log.path)
    for shown in (100, 300):
        expect(log.rows).to_have_count(shown)
        log.pane.evaluate("pane => pane.scrollTop = 0")
    expect(log.rows).to_have_text([f"line {n}" for n in range(450)])
    expect(page.get_by_role("button", name="Older lines")).to_be_hidden()


def test_a_search_covers_the_projects_apps(log, page):
    log.member.post("/v1/apps", json={"name": "web"})
    log.write(["before", "needle one"])
    log.write(["needle two", "after"], "web")
    page.goto(f"/logs?project={log.member.project['id']}&icontains=needle")
    expect(page.locator("[data-part=rows] .log-source")).to_have_text(["api", "web"])
    log.rows.last.click()
    page.get_by_role("button", name="Lines around this one").click()
    expect(page.locator("dialog .log-text")).to_have_text(["needle two", "after"])


def test_dragging_over_the_histogram_narrows_the_lines(log, page):
    log.write({"message": f"minute {n}", "ts": f"2026-01-01T00:{n:02}:30Z"} for n in range(60))
    page.goto(f"{log.path}?from=1767225600&to=1767229200")
    expect(log.rows).to_have_count(60)
    box = page.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 2 / 3, box["y"] + 20, steps=3)
    page.mouse.up()
    expect(log.rows).to_have_text([f"minute {n}" for n in range(30, 40)])


def test_a_stream_ends_at_sign_out(log, stack, page):
    log.write(["before"])
    cookies = "; ".join(f"{cookie['name']}={cookie['value']}" for cookie in page.context.cookies())
    path = f"{log.path}/lines?follow=true&tail=1"
    with stack.client("none").stream("GET", path, headers={"Cookie": cookies}) as stream:
        lines = stream.iter_lines()
        assert "before" in next(lines)
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url("**/login")
        log.write(["after"])
        assert "".join(lines).strip() == ""


def test_charts_share_a_cursor_and_a_bar_leads_to_its_lines(log, page):
    log.count(0, 3)
    page.goto(f"{log.path}/usage?range=7d")
    first = page.locator(".u-over").first
    today = {"x": first.bounding_box()["width"] * 13 / 14, "y": 100}
    first.hover(position=today)
    expect(page.locator(".chart-tip").first).to_contain_text("Kept18 B")
    expect(page.locator(".u-cursor-x:not(.u-off)")).to_have_count(2)
    first.click(position=today)
    expect(log.rows).to_have_text(["line 0", "line 1", "line 2"])
