"""Fixtures for tests that go through the running product."""

import pytest
from playwright.sync_api import sync_playwright

from tests.support.engine import Containers
from tests.support.needs import free_port, program
from tests.support.stack import PASSWORD, Stack


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """Shared by the whole run: a test makes its own project with `stack.member()`, and kills nothing."""
    gateway_port = free_port()
    with Stack(tmp_path_factory.mktemp("stack"), "--gateway-port", str(gateway_port)) as running:
        running.gateway_port = gateway_port
        yield running


@pytest.fixture
def containers():
    started = Containers()
    yield started
    started.remove_all()


@pytest.fixture
def browser():
    chromium = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def signed_in(browser, stack, **context):
    """A page on which `admin` is signed in. Its `errors` collects script errors and CSP violations."""
    page = browser.new_context(base_url=stack.url, **context).new_page()
    page.errors = []
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("console", lambda said: "Content Security" in said.text and page.errors.append(said.text))
    page.goto("/login")
    page.fill("[name=username]", "admin")
    page.fill("[name=password]", PASSWORD)
    with page.expect_navigation():
        page.press("[name=password]", "Enter")
    return page


@pytest.fixture
def page(browser, stack):
    opened = signed_in(browser, stack)
    yield opened
    assert opened.errors == []
