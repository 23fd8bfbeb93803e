import shutil
from contextlib import suppress

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from tests.web.web_server import WebServer


@pytest.fixture
def serve(project):
    """Return a function that starts `serve` with its web server on a free port."""
    return lambda *arguments, **env: WebServer(project, *arguments, **env)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    if path is None:
        pytest.skip("Chromium is not on PATH; install it with `apt-get install chromium`")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """Yield a browser page. The test fails on a script error or a content security policy violation."""
    page, page_errors = browser.new_page(), []
    page.on("pageerror", lambda error: page_errors.append(str(error)))
    page.on("console", lambda message: "Content Security Policy" in message.text and page_errors.append(message.text))
    yield page
    errors_of_the_test = page_errors.copy()
    # `close` has no timeout, and can wait indefinitely if a navigation is in progress.
    with suppress(Error):  # that navigation may interrupt this one
        page.goto("about:blank")
    page.close()
    assert errors_of_the_test == []
