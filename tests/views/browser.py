"""Open reports in headless Chromium, as a reader would."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.tools import require

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    path = require(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        yield browser
        browser.close()


@contextmanager
def opened(browser, path):
    """Yield the page of a report, and fail afterwards on any error, dialog or other request."""
    page = browser.new_page(viewport={"width": 1200, "height": 900})
    problems, address = [], path.as_uri()
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith((address, "data:")) or problems.append(r.url))
    page.goto(address)
    yield page
    page.close()
    assert not problems
