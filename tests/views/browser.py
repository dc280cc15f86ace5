"""Open reports in headless Chromium and Firefox, as a reader would."""

import shutil
import socket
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
def opened(browser, path, width=1200, height=900, **device):
    """Yield the page of a report, and fail afterwards on any error, dialog or other request."""
    page = browser.new_page(viewport={"width": width, "height": height}, **device)
    problems, address = [], path.as_uri()
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on(
        "request", lambda r: r.url.startswith((address, "data:", "blob:")) or problems.append(r.url)
    )
    page.goto(address)
    page.locator(".table:not(.plain):not(:has(.tools))").first.wait_for(state="detached")
    yield page
    page.close()
    assert not problems


@contextmanager
def firefox(folder):
    """Yield a Marionette session of a fresh Firefox, which saves downloads in `folder`."""
    path = require(shutil.which("firefox-esr") or shutil.which("firefox"), "Firefox")
    from marionette_driver.marionette import Marionette

    with socket.socket() as probe:  # a port of its own, so that test processes can run side by side
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    prefs = {"browser.download.folderList": 2, "browser.download.dir": str(folder)}
    prefs |= {"browser.download.alwaysOpenPanel": False, "network.dns.disabled": True}
    session = Marionette(
        bin=path, port=port, headless=True, prefs=prefs, gecko_log=str(folder / "gecko.log")
    )
    try:
        session.start_session()
        session.set_window_rect(width=1280, height=900)
        session.timeout.implicit = 20
        yield session
    finally:
        session.quit(in_app=False)
        session.cleanup()
