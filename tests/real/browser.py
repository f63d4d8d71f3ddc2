"""Visits every view of the web page in Chromium, at the sizes of a desktop and a phone: browser.py SCENARIO URL.

If GPULEDGER_SCREENSHOTS names a folder, a screenshot of each view is saved there.
"""

import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

VIEWS = ["Overview", "Tenants", "Goodput", "Contention", "Findings", "Nodes", "Downloads"]
SCREENS = {"desk": (1280, 800), "phone": (360, 740)}
HOSTILE = "</h1><img src=x>&amp; #?/%"
TOO_WIDE = """() => [document.documentElement, ...document.querySelectorAll('section, .tile, .wide')]
    .filter(element => element.scrollWidth > element.clientWidth).map(element => element.outerHTML.slice(0, 200))"""


class Visit:
    """One browser tab, with the requests and console messages that it has produced."""

    def __init__(self, page: Page, url: str, name: str) -> None:
        self.page = page
        self.url = url
        self.name = name
        self.requests: list[str] = []
        self.console_messages: list[str] = []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("console", lambda message: self.console_messages.append(message.text))

    def check(self, view: str, *words: str) -> None:
        """Checks that the view has the words, fits the screen, and has loaded nothing but itself."""
        self.page.wait_for_load_state()
        if folder := os.environ.get("GPULEDGER_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{self.name}-{view}.png"), full_page=True)
        for text in words:
            expect(self.page.locator("main")).to_contain_text(text)
        assert self.page.evaluate(TOO_WIDE) == [], (self.name, view, self.page.evaluate(TOO_WIDE))
        assert self.page.locator("script, img, iframe").count() == 0, view
        assert self.page.evaluate("performance.getEntriesByType('resource').length") == 0, view
        assert all(url.startswith(self.url) for url in self.requests), self.requests
        assert all("401" in message for message in self.console_messages), self.console_messages

    def follow(self, name: str, within: str = "main") -> None:
        self.page.locator(within).get_by_role("link", name=name, exact=True).first.click()

    def tour(self, words: dict[str, str]) -> None:
        assert self.page.locator(".bar nav a").all_inner_texts() == list(words)
        for view, text in words.items():
            self.follow(view, ".bar")
            self.check(view.lower(), text)

    def sign_in(self, token: str) -> None:
        self.page.get_by_label("Your token").fill(token)
        self.page.get_by_role("button", name="Sign in").click()

    def sign_in_at_provider(self, link: str, login: str) -> None:
        """Follows a link to the provider, and fills in its pages."""
        self.follow(link)
        self.page.get_by_placeholder("Enter any login").fill(login)
        assert not self.page.url.startswith(self.url)
        self.page.get_by_placeholder("and password").fill("any")
        self.page.get_by_role("button", name="Sign-in").click()
        self.page.get_by_role("button", name="Continue").click()
        self.page.wait_for_url(f"{self.url}/**")
        # What the provider's own pages have requested and logged is not held against the next view.
        self.requests.clear()
        self.console_messages.clear()


def empty(visit: Visit) -> None:
    words = ["No GPU was metered", "No tenant has", "No GPU was held", "Nothing was found", "No finding", "No node"]
    visit.tour(dict(zip(VIEWS, [*words, "FOCUS"], strict=True)))


def demo(visit: Visit) -> None:
    page = visit.page
    page.locator(".months summary").click()
    page.locator(".months a").last.click()
    words = ["stranded", "notebooks", "Tensor-active", "slowed", "Simulated", "reporting", "FOCUS"]
    visit.tour(dict(zip(VIEWS, words, strict=True)))
    with page.expect_download() as download:
        page.locator(".files a").nth(1).click()
    assert "notebooks" in download.value.path().read_text()

    visit.follow("Contention", ".bar")
    page.locator(".lane a.high").last.click()
    expect(page.locator(".finding:target")).to_contain_text("slowed")
    visit.check("day", "The whole month")
    visit.follow("Tenants", ".bar")
    visit.follow("language")
    visit.check("tenant", "Simulated", "Charges", "Workloads")
    page.locator("a[href^='line?']").first.click()
    visit.check("line", "Rate", "GPU-")
    page.go_back()
    visit.follow("Goodput")
    visit.check("workloads", "Goodput of language")


def crowd(visit: Visit) -> None:
    page = visit.page
    viewer, tenant = os.environ["TOKENS"].split()
    visit.sign_in("wrong")
    visit.check("sign-in", "no such token")
    visit.sign_in(viewer)
    words = ["All 500 tenants", "1–50 of 500", "1–50 of 500", "Nothing was found", "No finding", "No node", "FOCUS"]
    visit.tour(dict(zip(VIEWS, words, strict=True)))

    visit.follow("Tenants", ".bar")
    names: set[str] = set()
    for number in range(10):
        expect(page.locator(".pager")).to_contain_text(f"{number * 50 + 1}–")
        names.update(page.locator("tbody a").all_inner_texts())
        if number < 9:
            visit.follow("Next")
    assert len(names) == 500
    page.get_by_role("searchbox").fill("IMG")
    page.keyboard.press("Enter")
    expect(page.locator("tbody a")).to_have_text([HOSTILE])
    visit.follow(HOSTILE)
    visit.check("odd-tenant", HOSTILE, "480,000.00 USD")

    page.get_by_role("button", name="Sign out").click()
    visit.sign_in(tenant)
    visit.check("own", "team-060", "job-60", "16,000.00 USD")
    assert "Nodes" not in page.locator(".bar").inner_text()
    visit.follow("Tenants", ".bar")
    expect(page.locator("tbody a")).to_have_text(["team-060"])


def provider(visit: Visit) -> None:
    page = visit.page
    link = f"{visit.url}/tenant?month=2025-10&tenant=vision"
    page.goto(link)
    visit.check("sign-in", "Sign in with your organisation")
    visit.sign_in_at_provider("Sign in with your organisation", "guest")
    visit.check("no-access", "No access", "guest@example.org", "gpu-nobody")

    visit.sign_in_at_provider("Use another account", "team-lead")
    expect(page).to_have_url(link)
    page.locator(".person summary").click()
    expect(page.locator(".person a")).to_have_text(["speech", "vision"])
    visit.check("chooser", "vision", "6.00 USD")
    visit.follow("speech", ".bar")
    visit.follow("Tenants", ".bar")
    expect(page.locator("tbody a")).to_have_text(["speech"])

    page.get_by_role("button", name="Sign out").click()
    visit.check("signed-out", "Sign in with your organisation")
    visit.sign_in_at_provider("Use another account", "finance")
    visit.follow("Tenants", ".bar")
    expect(page.locator("tbody a")).to_have_text(["zebra", "speech", "vision"])

    page.get_by_role("button", name="Sign out").click()
    visit.check("signed-out", "Your token")
    page.goto(link.replace("vision", "zebra"))
    visit.sign_in(os.environ["TOKENS"].strip())
    visit.check("token", "zebra", "14.00 USD")


def main(scenario: str, url: str) -> None:
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
        for screen, (width, height) in SCREENS.items():
            # The OpenID provider has a certificate that the test has made.
            page = browser.new_page(viewport={"width": width, "height": height}, ignore_https_errors=True)
            visit = Visit(page, url, f"{scenario}-{screen}")
            visit.page.goto(url)
            {"empty": empty, "demo": demo, "crowd": crowd, "provider": provider}[scenario](visit)


if __name__ == "__main__":
    main(*sys.argv[1:])
