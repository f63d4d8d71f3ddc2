"""Goes through the web page in Chromium, on a desk and on a phone: browser.py SCENE URL.

With GPULEDGER_SCREENSHOTS it keeps a picture of each view in that folder.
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
    .filter(own => own.scrollWidth > own.clientWidth).map(own => own.outerHTML.slice(0, 200))"""


class Visit:
    def __init__(self, page: Page, url: str, name: str) -> None:
        self.page, self.url, self.name = page, url, name
        self.requests: list[str] = []
        self.complaints: list[str] = []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("console", lambda message: self.complaints.append(message.text))

    def look(self, view: str, *words: str) -> None:
        """The view has the words, fits the screen, and has asked for nothing but itself."""
        self.page.wait_for_load_state()
        if folder := os.environ.get("GPULEDGER_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{self.name}-{view}.png"), full_page=True)
        for own in words:
            expect(self.page.locator("main")).to_contain_text(own)
        assert self.page.evaluate(TOO_WIDE) == [], (self.name, view, self.page.evaluate(TOO_WIDE))
        assert self.page.locator("script, img, iframe").count() == 0, view
        assert self.page.evaluate("performance.getEntriesByType('resource').length") == 0, view
        assert all(own.startswith(self.url) for own in self.requests), self.requests
        assert all("401" in own for own in self.complaints), self.complaints

    def follow(self, name: str, within: str = "main") -> None:
        self.page.locator(within).get_by_role("link", name=name, exact=True).first.click()

    def tour(self, words: dict[str, str]) -> None:
        assert self.page.locator(".bar nav a").all_inner_texts() == list(words)
        for view, own in words.items():
            self.follow(view, ".bar")
            self.look(view.lower(), own)

    def sign_in(self, token: str) -> None:
        self.page.get_by_label("Your token").fill(token)
        self.page.get_by_role("button", name="Sign in").click()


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
    visit.look("day", "The whole month")
    visit.follow("Tenants", ".bar")
    visit.follow("language")
    visit.look("tenant", "Simulated", "Charges", "Workloads")
    page.locator("a[href^='line?']").first.click()
    visit.look("line", "Rate", "GPU-")
    page.go_back()
    visit.follow("Goodput")
    visit.look("workloads", "Goodput of language")


def crowd(visit: Visit) -> None:
    page, (viewer, tenant) = visit.page, os.environ["TOKENS"].split()
    visit.sign_in("wrong")
    visit.look("sign-in", "no such token")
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
    visit.look("odd-tenant", HOSTILE, "480,000.00 USD")

    page.get_by_role("button", name="Sign out").click()
    visit.sign_in(tenant)
    visit.look("own", "team-060", "job-60", "16,000.00 USD")
    assert "Nodes" not in page.locator(".bar").inner_text()
    visit.follow("Tenants", ".bar")
    expect(page.locator("tbody a")).to_have_text(["team-060"])


def main(scene: str, url: str) -> None:
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
        for screen, (width, height) in SCREENS.items():
            visit = Visit(browser.new_page(viewport={"width": width, "height": height}), url, f"{scene}-{screen}")
            visit.page.goto(url)
            {"empty": empty, "demo": demo, "crowd": crowd}[scene](visit)


if __name__ == "__main__":
    main(*sys.argv[1:])
