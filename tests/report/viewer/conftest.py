import json

import pytest
from support import outside

from tilewright import visualize_layouts
from tilewright.layout import LinearLayout


@pytest.fixture(scope="module")
def tab():
    """One for all of a file's tests, since opening it costs more than most of them do."""
    program = outside.tool("chromium", "chromium-browser", "google-chrome")
    with outside.module("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        page, faults = browser.new_page(), []
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith("http") and faults.append(request.url)
        )
        yield page, faults
        browser.close()


@pytest.fixture
def page(tab):
    """A page that fails its test on any script error, or any request that leaves the file."""
    page, faults = tab
    page.goto("about:blank")
    page.set_viewport_size({"width": 1400, "height": 860})
    page.emulate_media(color_scheme="light")
    page.mouse.move(0, 0)
    faults.clear()
    yield page
    assert faults == []


@pytest.fixture
def show(page, tmp_path):
    """Save layouts as a page, and open it."""

    def show(layouts, **options):
        viewer = visualize_layouts(layouts, output=tmp_path / "page.html", **options)
        page.goto((tmp_path / "page.html").as_uri())
        page.get_by_role("tab").first.wait_for()
        return viewer

    return show


@pytest.fixture
def acceptance():
    entries = json.loads(outside.shared("acceptance/layouts.json").read_text())
    return [
        (e["title"], LinearLayout.from_bases(e["bases"], e["out_dims"]), e["input_name"])
        for e in entries
    ]
