"""The main job, as a newcomer meets it: `up`, a real container, and the Console in Chromium."""

import json
import re
import time

from playwright.sync_api import expect

from tests.support.fixtures import signed_in
from tests.support.needs import eventually
from tests.support.stack import Stack

SPIN_AND_PRINT = "(i=0; while true; do i=$((i+1)); echo tick $i; sleep 1; done) & while true; do :; done"


def drawn(page, title):
    """The values that a chart was given, by series."""
    chart = json.loads(page.locator(".chart", has_text=title).locator("script").text_content())
    return {one["label"]: [value for value in one["values"] if value is not None] for one in chart["series"]}


def test_a_container_is_charted_and_its_lines_outlive_it(tmp_path, containers, browser):
    # Shares count only among siblings. With the most there are, at the top, it gets its half core on a
    # busy machine too.
    top = "-.slice" if containers.client.info()["CgroupDriver"] == "systemd" else "/"
    limits = {"nano_cpus": 5 * 10**8, "mem_limit": "64m", "cpu_shares": 262144, "cgroup_parent": top}
    with Stack(tmp_path) as stack:
        container = containers.run(SPIN_AND_PRINT, **limits)
        project = stack.member("default").project
        listed = f"/core/v1/projects/{project['id']}/sessions"
        (session,) = eventually(
            lambda: [row for row in stack.core.get(listed).json()["data"] if row["name"] == container.name]
        )

        def shows_a_full_half_core(end):
            query = {"start": end - 10, "end": end}
            history = stack.core.get(f"{listed}/{session['id']}/runtime-history", params=query).json()
            points = [point for series in history.get("series", []) for point in series["points"]]
            ratios = [point["cpu"]["utilization_ratio"] for point in points if point["observed_count"] > 2]
            return any(0.9 <= ratio <= 1.1 for ratio in ratios) and end

        seen_until = eventually(lambda: shows_a_full_half_core(int(time.time()) - 2), timeout=90)

        page = signed_in(browser, stack)
        page.get_by_role("link", name="Sessions", exact=True).click()
        page.get_by_role("link", name=container.name).click()
        cpu = page.locator(".stat").first
        expect(cpu).to_have_text(re.compile(r"CPU\s+(9\d|10\d|110)%\s+of 0.5 cores"), timeout=90_000)
        expect(page.locator(".stat").nth(1)).to_contain_text("of 64 MiB")
        expect(page.locator(".log-text").first).to_have_text("tick 1")
        shown = page.locator(".log-text").count()
        expect(page.locator(".log-text").nth(shown)).to_have_text(f"tick {shown + 1}")

        container.remove(force=True)
        stack.stop()
        expect(page.locator("[data-part=state]")).to_contain_text("Retrying")
        stack.start()
        # The open page finds its way back, and repeats no line.
        expect(page.locator("[data-part=state]")).to_have_text("Live")
        ticks = [text for text in page.locator(".log-text").all_text_contents() if text.startswith("tick")]
        assert ticks == [f"tick {number + 1}" for number in range(len(ticks))]

        assert eventually(lambda: shows_a_full_half_core(seen_until))
        page.reload()
        expect(page.locator(".log-text").nth(shown)).to_have_text(f"tick {shown + 1}")
        expect(page.locator(".log-text").first).to_have_text("tick 1")
        assert any(0.45 <= cores <= 0.55 for cores in drawn(page, "CPU")["Used"])
        assert set(drawn(page, "CPU")["Limit"]) == {0.5}
        assert set(drawn(page, "Memory")["Limit"]) == {64 * 2**20}
        assert page.errors == []
