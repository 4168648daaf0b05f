"""Headless Chromium, driven by Playwright, with no network access."""

import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
TIMEOUT_MILLISECONDS = 60_000


@contextmanager
def launch_browser():
    """Yield a Playwright `Browser`. Skip the test if Chromium or Playwright is not installed."""
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable_path is None:
        pytest.skip("requires Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@contextmanager
def open_page(browser, **context_options):
    """Yield an offline page in a new browser context. A script or console error fails the test."""
    errors = []
    with browser.new_context(offline=True, **context_options) as context:
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        context.on("weberror", lambda web_error: errors.append(web_error.error))
        context.on("console", lambda message: message.type == "error" and errors.append(message))
        yield context.new_page()
    assert errors == []


def render_report(path):
    """Load a static report, and return its `text`, its `tag_names` and its `image_count`."""
    with launch_browser() as browser, open_page(browser) as page:
        page.goto(path.as_uri())
        image_widths = page.locator("img").evaluate_all("images => images.map(i => i.naturalWidth)")
        assert all(image_widths)
        return SimpleNamespace(
            text=page.locator("body").inner_text(),
            tag_names=set(page.locator("body *").evaluate_all("all => all.map(e => e.localName)")),
            image_count=len(image_widths),
        )
