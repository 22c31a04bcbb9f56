"""Playwright helpers."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.web.harness import TOKEN

_CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync"
)


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_CHROMIUM_FLAGS.split())


def log_in(page, url):
    page.goto(f"{url}/")
    page.get_by_label("API token").fill(TOKEN)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{url}/")
