import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.commands import serving, succeed
from tests.toy_model import write_toy_model

CHROMIUM = shutil.which("chromium")
MARKUP = '<img src=x onerror="document.title=1">'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


def test_a_visit_with_a_key(home, photos):
    write_toy_model()
    succeed("index", "add", photos[0].parent)
    succeed("index", "upsert", MARKUP, photos[7], "--metadata", json.dumps({"note": MARKUP}))
    with serving(home, LOOKALIKE_API_KEY="sesame") as client, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        faults, urls, tiles = [], [], page.locator(".tile")
        page.on("pageerror", faults.append)
        page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
        page.goto(str(client.base_url))
        for key, outcome in [("wrong", "That key is wrong"), ("sesame", "Start from any image")]:
            page.get_by_label("Key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("heading", name=outcome)).to_be_visible()
        expect(page.locator("#facts")).to_contain_text("31 images")

        page.locator("#file").set_input_files(photos[3])
        expect(tiles).to_have_count(31)
        expect(tiles.first).to_contain_text("1.0003.png")
        expect(tiles.first.locator("img")).to_have_js_property("naturalWidth", 320)
        tiles.first.press("Enter")
        expect(tiles).to_have_count(30)
        expect(page.locator("#about")).to_contain_text("photos/3.png")

        for conditions, outcome in [
            ("{", "filter must be JSON"),
            ('{"note": "other"}', "No image matches"),
            ('{"note": {"$exists": true}}', f"note: {MARKUP}"),
        ]:
            page.get_by_label("Filter").fill(conditions)
            page.keyboard.press("Enter")
            expect(page.locator("#view")).to_contain_text(outcome)

        page.get_by_role("link", name="Clusters").click()
        client.headers["authorization"] = "Bearer sesame"
        clusters = client.get("/clusters").json()["clusters"]
        expect(page.locator(".sheet")).to_have_count(len(clusters))
        page.locator(".sheet").first.click()
        expect(tiles).to_have_count(clusters[0]["size"])

        page.set_viewport_size({"width": 360, "height": 700})
        page.get_by_role("link", name="Duplicates").click()
        expect(page.locator(".group .caption span")).to_have_text(["7.png", MARKUP])
        page.get_by_role("link", name="Outliers").click()
        expect(tiles).to_have_count(31)
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        assert (page.title(), faults) == ("Lookalike", [])
        assert all(url.startswith(str(client.base_url)) for url in urls)
