"""The built site in Chromium, served on localhost, at a laptop's and a phone's width."""

import functools
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.book.reading import LECTURES, pages

# The shell is the same engine without windows, and takes a quarter less time.
CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")

pytestmark = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("CI"), reason="needs `chromium` on PATH"
)

UNFOLD = """() => {
    document.querySelectorAll("article details").forEach(box => box.open = true);
    document.querySelectorAll(".toggle-button-hidden").forEach(button => button.click());
}"""
FAULTS = """() => [
    ...[...document.querySelectorAll("mjx-merror")].map(e => `TeX error: ${e.textContent}`),
    // MathJax shows an unknown command in red instead of raising an error.
    ...[...document.querySelectorAll("mjx-assistive-mml mtext[mathcolor=red]")]
        .map(e => `unknown TeX command: ${e.textContent}`),
    ...[...document.querySelectorAll(".math:not(:has(mjx-container))")]
        .map(e => `math not typeset: ${e.textContent}`),
    ...[...document.images].filter(i => !i.naturalWidth).map(i => `broken image: ${i.src}`),
    ...(document.documentElement.scrollWidth > innerWidth ? ["the page scrolls sideways"] : []),
    // On a laptop, content can run under the sidebar without widening the page.
    ...[...document.querySelectorAll(".bd-article-container")]
        .filter(e => e.scrollWidth > e.clientWidth + 1).map(e => "the article overflows"),
]"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def address(site):
    handler = functools.partial(QuietHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # Routing requests through the test would also block them, but it turns off the cache.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[offline])


@pytest.fixture
def faults():
    return []


@pytest.fixture(params=[1280, 390])
def page(request, browser, address, faults):
    """A tab that records errors, and requests beyond the site, in ``faults``."""

    def record_outside(sent):
        if not sent.url.startswith((address, "data:", "blob:")):
            faults.append(f"outside request: {sent.url}")

    def record_error(message):
        if message.type == "error":
            faults.append(f"console error: {message.text} {message.location['url']}")

    viewport = {"width": request.param, "height": 900}
    with browser.new_context(base_url=address, viewport=viewport) as context:
        context.on("request", record_outside)
        tab = context.new_page()
        tab.on("console", record_error)
        tab.on("pageerror", lambda error: faults.append(f"script error: {error}"))
        yield tab


def visit(page, path):
    page.goto(path)
    page.evaluate("async () => { await window.MathJax?.startup.promise }")


def open_menu(page):
    """Open the menu on a phone. On a laptop it starts open."""
    menu = page.locator(".bd-docs-nav")
    if page.viewport_size["width"] < 992:
        expect(menu).not_to_be_in_viewport()
        page.locator(".primary-toggle").click()
    expect(menu).to_be_in_viewport()


def test_every_other_page_is_sound_and_its_menu_opens(site, page, faults):
    found, visited_below = {}, {f"lectures/{lecture}.html" for lecture in LECTURES}
    for path in pages(site):
        name = path.relative_to(site).as_posix()
        if name == "index.html" or name in visited_below:  # The first is only a redirect.
            continue
        visit(page, name)
        page.evaluate(UNFOLD)
        faults.extend(page.evaluate(FAULTS))
        open_menu(page)
        if faults:
            found[name] = faults.copy()
            faults.clear()
    assert found == {}


def test_the_root_leads_to_the_landing_page(page, address):
    page.goto("index.html")
    expect(page).to_have_url(f"{address}book/index.html")


def test_search_finds_gates(page):
    visit(page, "book/index.html")
    page.locator(".search-button__button:visible").first.click()
    page.locator("input[type=search]:visible").fill("GATES")
    page.keyboard.press("Enter")
    page.wait_for_url("**/search.html?q=GATES")
    expect(page.locator('#search-results a[href*="06_generic_ml"]').first).to_be_visible()


def serious_violations(page, **options):
    options["resultTypes"] = ["violations"]
    violations = Axe().run(page, "article.bd-article", options).response["violations"]
    return [
        (violation["id"], node["html"][:200])
        for violation in violations
        for node in violation["nodes"]
        if violation["impact"] in ("serious", "critical")
    ]


@pytest.mark.parametrize("lecture", LECTURES)
def test_a_lecture_is_sound_unfolds_and_is_accessible_in_both_themes(page, lecture, faults):
    """These checks share one visit, since typesetting a lecture takes seconds."""
    page.emulate_media(color_scheme="light", reduced_motion="reduce")
    visit(page, f"lectures/{lecture}.html")
    solution = page.locator("div.solution").first
    folded_height = solution.bounding_box()["height"]
    expect(solution.locator("section")).to_be_hidden()
    solution.locator(".admonition-title").first.click()
    expect(solution.locator("section")).to_be_visible()
    assert solution.bounding_box()["height"] > folded_height
    assert page.locator(".cell_input .copybtn").count() == page.locator(".cell_input").count()

    page.evaluate(UNFOLD)
    # The theme needs this long to give the keyboard a way into newly shown scrolling boxes.
    page.wait_for_timeout(1000)
    # This comes before axe, whose own requests for style sheets would count as faults.
    assert faults + page.evaluate(FAULTS) == []
    # The dark theme changes nothing but colours, so the other rules need no second run.
    for scheme, rules in (("light", {}), ("dark", {"runOnly": ["cat.color"]})):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("html")).to_have_attribute("data-theme", scheme)
        page.wait_for_function("!document.getAnimations().length")
        assert serious_violations(page, **rules) == []
    open_menu(page)


def test_an_outside_request_would_be_noticed(page, faults):
    visit(page, "book/index.html")
    # The same server under another name, which the browser is told not to resolve.
    elsewhere = page.url.replace("127.0.0.1", "localhost")
    page.evaluate("address => fetch(address).catch(() => {})", elsewhere)
    assert f"outside request: {elsewhere}" in faults
