import re
import shutil
import time

import pytest
from playwright.sync_api import expect

from duebook.models import InDoubt, Rejected
from tests.support.servers import missing
from tests.web.browser import launch_chromium, log_in
from tests.web.harness import API_HEADERS, TICK_SECRET, TOKEN

MARKUP = """"><img src=x onerror=alert(1)>{{ 7*7 }}`<b>'&amp;""" + "W" * 120


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        missing("Chromium")
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    """Fails the test on any console message, such as a CSP violation or a failed request."""
    page, console_messages = browser.new_page(), []
    page.on("console", lambda message: console_messages.append(message.text))
    yield page
    page.context.close()
    assert console_messages == []


def send_with_results(server, **results):
    server.send_results |= results
    keys = server.enqueue(*results)
    server.book.tick()
    return keys


def test_resolve_retry_pause_and_log_out(sqlite_server, page):
    keys = send_with_results(
        sqlite_server, a=InDoubt("timeout"), b=InDoubt("timeout"), c=Rejected("no"), d=Rejected("no"), e=Rejected("no")
    )
    log_in(page, sqlite_server.url)
    expect(page.get_by_role("img", name="Sends per hour on app")).to_be_visible()
    page.locator(".alert", has_text="unknown").get_by_role("link", name="Review").click()
    page.get_by_role("button", name="Mark as sent").first.click()
    expect(page.get_by_role("status")).to_have_text("Marked as sent.")
    page.get_by_role("button", name="Not sent").click()
    expect(page.get_by_text("No deliveries.")).to_be_visible()

    page.get_by_role("link", name="Failed").click()
    page.get_by_role("button", name="Retry").first.click()
    page.get_by_text("Retry all 2").click()
    page.get_by_role("button", name="Send 2 messages").click()
    expect(page.get_by_text("No deliveries.")).to_be_visible()
    assert [sqlite_server.book.delivery(key).state for key in keys] == ["submitted"] + ["queued"] * 4

    page.get_by_role("link", name="Overview").click()
    page.get_by_role("button", name="Pause all").click()
    page.get_by_role("button", name="Resume report-2").click()
    expect(page.get_by_role("status")).to_have_text("Resumed.")
    assert sqlite_server.book.status().paused == ["report"]

    page.get_by_role("button", name="Log out").click()
    page.goto(f"{sqlite_server.url}/runs")
    expect(page.get_by_label("API token")).to_be_visible()


def test_search_and_retry_work_with_only_a_keyboard(sqlite_server, page):
    def tab_to(control):
        for _ in range(30):
            page.keyboard.press("Tab")
            if control.and_(page.locator(":focus-visible")).count():
                return
        pytest.fail(f"30 presses of Tab did not focus {control}")

    (key,) = send_with_results(sqlite_server, a=Rejected("mailbox full"))
    log_in(page, sqlite_server.url)
    tab_to(page.get_by_role("searchbox"))
    page.keyboard.type("zoe@example.org \n")
    expect(page.locator(".timeline")).to_contain_text("mailbox full")
    tab_to(page.get_by_role("button", name="Retry"))
    page.keyboard.press("Enter")
    expect(page.locator(".timeline")).to_contain_text("retry")
    assert sqlite_server.book.delivery(key).state == "queued"


def test_untrusted_text_is_escaped_and_fits_a_mobile_viewport(sqlite_server, page):
    sqlite_server.send_results[MARKUP] = Rejected(MARKUP)
    sqlite_server.enqueue(MARKUP, tenant=MARKUP)
    sqlite_server.book.tick(woken_by=MARKUP)
    page.set_viewport_size({"width": 360, "height": 700})
    log_in(page, sqlite_server.url)

    def assert_escaped_and_fits():
        expect(page.locator("main")).to_contain_text("<img src=x onerror=alert(1)>{{ 7*7 }}")
        assert page.locator("main img, b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    assert_escaped_and_fits()
    for link in ("Runs", "Cohorts", "1", MARKUP):
        page.get_by_role("link", name=link, exact=True).click()
        assert_escaped_and_fits()
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)


def test_background_follows_the_preferred_color_scheme(sqlite_server, page):
    log_in(page, sqlite_server.url)
    brightness = {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        color = page.evaluate("getComputedStyle(document.body).backgroundColor")
        brightness[scheme] = max(map(int, re.findall(r"\d+", color)))
    assert brightness["dark"] < 50 < 200 < brightness["light"]


def test_unsubscribe_form_adds_a_suppression(sqlite_server, page):
    sqlite_server.book.deliver(*sqlite_server.enqueue("a"))
    page.goto(sqlite_server.sent[0].unsubscribe_url)
    page.get_by_role("button", name="Unsubscribe").click()
    expect(page.get_by_role("heading")).to_have_text("You are unsubscribed")
    assert len(sqlite_server.book.suppressions()) == 1


def test_pages_require_a_session_that_does_not_authorize_the_api(sqlite_server, monkeypatch):
    client = sqlite_server.anonymous
    for secret in ("", TICK_SECRET, TOKEN[:-1]):
        assert client.post("/login", data={"token": secret}).status_code == 401
    for path in ("/", "/cohorts", "/deliveries", "/search?q=a", "/runs"):
        assert client.get(path, headers=API_HEADERS).headers["location"] == "./login"
    cookie = client.post("/login", data={"token": TOKEN}).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert TOKEN not in cookie
    assert client.get("/").headers["content-security-policy"].startswith("default-src 'none'")
    assert client.get("/v1/deliveries").status_code == 401
    assert client.get("/", headers={"Cookie": "duebook=9" + client.cookies["duebook"]}).status_code == 303

    cookie_header, tomorrow = {"Cookie": cookie.partition(";")[0]}, time.time() + 86400
    monkeypatch.setattr("duebook.web.dashboard.session.time", type("FakeTime", (), {"time": lambda: tomorrow}))
    assert client.get("/", headers=cookie_header).status_code == 303
    assert (
        "Secure" in client.post("/login", data={"token": TOKEN}, headers={"Origin": "https://a"}).headers["set-cookie"]
    )


def test_invalid_query_renders_an_error_page(server):
    server.enqueue("a")
    server.anonymous.post("/login", data={"token": TOKEN})
    for path in (
        "/search?q=%00", "/search?q=a&date=Tuesday", "/search?q=a&date=0001-01-01", "/cohorts?notice=x",
        "/cohorts?tenant=%00", "/deliveries?state=x", "/deliveries?after=x", "/runs?after=-1",
    ):  # fmt: skip
        response = server.anonymous.get(path)
        assert (response.status_code in (400, 404), 'role="alert"' in response.text) == (True, True), path


def test_forms_require_the_csrf_token_of_the_session(sqlite_server):
    def log_in_and_get_csrf_token():
        sqlite_server.anonymous.post("/login", data={"token": TOKEN})
        return re.search(r'name="csrf" value="(\w+)"', sqlite_server.anonymous.get("/").text)[1]

    previous_token, current_token = log_in_and_get_csrf_token(), log_in_and_get_csrf_token()
    for path in ("/pause", "/resume", "/retry", "/resolve", "/logout"):
        for form in ({}, {"csrf": previous_token}):
            assert sqlite_server.anonymous.post(path, data=form).status_code == 403
    assert sqlite_server.book.status().paused == []
    assert sqlite_server.anonymous.post("/retry", data={"csrf": current_token}).status_code == 400
    response = sqlite_server.anonymous.post(
        "/pause", data={"csrf": current_token, "notice": "report", "back": "//example.org/?a=b"}
    )
    assert (response.headers["location"], sqlite_server.book.status().paused) == ("./?a=b&done=paused", ["report"])
