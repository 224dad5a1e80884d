"""The page in Chromium: whole jobs, and each fault that it once had."""

import csv
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from index.collection import Collection
from tests.commands import serving
from tests.milvus import MilvusServer
from tests.toy_model import noise, write_noise, write_toy_model

MARKUP = '<img src=x onerror="document.title=1">'
KINDS = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3))
PHOTOS = KINDS[np.arange(150) % 3] + np.random.default_rng(1).normal(0, 30, (150, 8, 8, 3))
PHOTOS = PHOTOS.clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """`work` is for the tests to change. `far` is on Milvus."""
    folder = tmp_path_factory.mktemp("page")
    milvus = MilvusServer(folder / "milvus")
    milvus.start()
    url = milvus.new_url().replace("/c0", "/far")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOOKALIKE_HOME", str(folder / "home"))
        write_toy_model()
        with Collection.create("work") as work, Collection.create(url) as far:
            far.upsert_many([f"far{n}" for n in range(12)], PHOTOS[:12])
            keys = {"LOOKALIKE_API_KEY": "sesame", "LOOKALIKE_READ_KEY": "look"}
            try:
                with serving(folder / "home", LOOKALIKE_COLLECTION=f"work,{url}", **keys) as client:
                    client.work, client.far, client.home = work, far, folder / "home"
                    yield client
            finally:
                milvus.kill()


@pytest.fixture
def work(service, monkeypatch):
    """Image n is of the kind n mod 3."""
    monkeypatch.setenv("LOOKALIKE_HOME", str(service.home))
    service.work.delete(filter={"id": {"$exists": True}})
    metadata = [{"n": n, "site": "AB"[n % 2]} for n in range(150)]
    service.work.upsert_many([f"{n:03}" for n in range(150)], PHOTOS, metadata)
    return service.work


@pytest.fixture
def page(browser, service, work):
    with browser.new_page(base_url=str(service.base_url)) as page:
        faults, urls = [], []
        page.on("pageerror", faults.append)
        page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
        page.set_default_timeout(10_000)
        page.add_init_script(
            "sessionStorage.setItem('key', sessionStorage.getItem('key') ?? 'sesame')"
        )
        page.names = page.locator(".tile .caption span")
        page.press_on = lambda name: page.get_by_role("button", name=name, exact=True).click()
        yield page
        assert (page.title(), faults) == ("Lookalike", [])
        assert all(url.startswith(str(service.base_url)) for url in urls)


def drag(page, element, *corners):
    """Through points that are shares of the element's sides."""
    element.scroll_into_view_if_needed()
    frame = element.bounding_box()
    for number, (x, y) in enumerate(corners):
        page.mouse.move(frame["x"] + x * frame["width"], frame["y"] + y * frame["height"])
        if not number:
            page.mouse.down()
    page.mouse.up()


def choose(page, file):
    page.locator("[type=file]").set_input_files(file)
    expect(page.locator(".about strong")).to_have_text(file.name)


def saved(path, pixels):
    Image.fromarray(pixels).save(path)
    return path


def test_keys_and_what_the_read_key_shows(page):
    page.add_init_script(
        "if (!sessionStorage.asked) sessionStorage.setItem('key', ''); sessionStorage.asked = 1"
    )
    page.goto("/")
    for key, outcome in [("wrong", "That key is wrong"), ("look", "Start from any image")]:
        page.get_by_label("Key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name=outcome)).to_be_visible()
    expect(page.locator("#facts")).to_contain_text("read only")
    page.get_by_label("Select 000").check()
    page.press_on("View 000")
    expect(page.locator("dialog img")).to_be_visible()
    expect(page.get_by_label("site", exact=True)).not_to_be_editable()
    expect(
        page.get_by_role("button", name=re.compile("^(Label|Download|Remove.*)$"))
    ).to_have_count(0)


def test_back_and_reload_with_files_of_any_format(page, tmp_path):
    first, second = saved(tmp_path / "a.tiff", PHOTOS[4]), saved(tmp_path / "b.png", PHOTOS[5])
    page.goto("/")
    choose(page, first)
    expect(page.locator(".preview img")).to_have_js_property("naturalWidth", 640)
    first.unlink()
    page.press_on("Show more")
    expect(page.names).to_have_count(96)
    page.names.nth(1).click()
    expect(page.locator(".about strong")).not_to_have_text("a.tiff")
    choose(page, second)
    expect(page.names.first).to_have_text("005")
    page.go_back()
    page.go_back()
    expect(page.names.first).to_have_text("004")
    page.reload()
    expect(page.locator(".notice")).to_contain_text("This search was from a.tiff")


def test_pages_keep_their_place_and_skip_nothing(page, work):
    page.goto("/")
    expect(page.names).to_have_count(48)
    work.delete(["000", "001", "002"])
    for count in (99, 147):
        page.press_on("Show more")
        expect(page.names).to_have_text([f"{n:03}" for n in range(count)])
    page.names.nth(120).scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    page.names.nth(120).click()
    expect(page.get_by_role("heading", name="Nearest neighbours")).to_be_visible()
    page.go_back()
    expect(page.names).to_have_count(147)
    assert page.evaluate("scrollY") == place > 1000


def test_filters_apply_where_they_are_shown_and_lists_download(page):
    page.goto("/")
    for field, test, value in [("site", "is", "B"), ("n", "is at most", "9")]:
        page.get_by_text("Filter", exact=True).click()
        page.get_by_label("Where").select_option(field)
        page.get_by_label("Test").select_option(label=test)
        page.get_by_label("Compared with").fill(value)
        page.press_on("Add")
        expect(page.locator(".chip").last).to_contain_text(f"{field} {test} {value}")
    expect(page.names).to_have_text(["001", "003", "005", "007", "009"])
    page.names.first.click()
    expect(page.names).to_have_count(4)
    page.get_by_text("Filter", exact=True).click()
    for text, outcome in [
        ("{", "must be JSON"),
        ('{"sight": 1}', "no image has the field 'sight'"),
    ]:
        page.get_by_label("As JSON").fill(text)
        page.press_on("Apply")
        expect(page.locator(".notice")).to_contain_text(outcome)
    page.get_by_role("link", name="Outliers").click()
    with page.expect_download() as download:
        page.press_on("CSV")
    assert (
        len([*csv.DictReader(io.StringIO(Path(download.value.path()).read_text("utf-8-sig")))])
        == 150
    )
    page.names.first.click()
    expect(page.get_by_role("heading", name="Nearest neighbours")).to_be_visible()


def test_marks_steer_the_results(page, work):
    page.goto("/#search?id=000")
    expect(page.names).to_have_count(48)
    unliked, liked = page.names.first.inner_text(), page.names.nth(30).inner_text()
    page.get_by_label("More like this").nth(30).click()
    expect(page.get_by_label(f"Unmark {liked}")).to_be_visible()
    page.locator(".tile", has_text=unliked).get_by_label("Less like this").click()
    found = work.search(id="000", like=liked, unlike=unliked, exclude="000", k=48)["results"]
    expect(page.names).to_have_text([result["id"] for result in found])


def test_the_viewer_zooms_edits_and_searches_for_a_part(page, work):
    scene = np.zeros((16, 24, 3), np.uint8)
    scene[8:, 16:] = PHOTOS[7]
    odd = f"0000\n{MARKUP}"
    work.upsert(odd, scene.repeat(50, 0).repeat(50, 1), {MARKUP: MARKUP, "deep": {"n": 2**62 + 1}})
    page.goto("/")
    page.press_on("View 000")
    page.keyboard.press("ArrowRight")
    expect(page.locator("dialog h2")).to_have_text(odd)
    expect(image := page.locator("dialog img")).to_have_js_property("naturalWidth", 1200)
    width = image.bounding_box()["width"]
    page.keyboard.press("+")
    assert image.bounding_box()["width"] == pytest.approx(2 * width, abs=1)
    page.keyboard.press("-")

    page.get_by_label("deep.n", exact=True).fill("5")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("deep.n: 5")
    assert work.get(odd)["metadata"] == {MARKUP: MARKUP, "deep": {"n": 5}}
    page.press_on("Undo")
    expect(page.get_by_label("deep.n", exact=True)).to_have_value(str(2**62 + 1))
    assert work.get(odd)["metadata"]["deep"] == {"n": 2**62 + 1}

    drag(page, image, (2 / 3, 1 / 2), (0.999, 0.999))
    expect(page.names.first).to_have_text("007")
    page.press_on("Whole image")
    expect(page.names).to_have_count(48)


def test_labelling_by_selection_and_by_key(page, work):
    work.upsert_many(
        ["001", "004", "007", "002", "005", "008"], metadata=[{"label": x} for x in "bbbccc"]
    )
    page.goto("/")
    for name in ("000", "003", "006", "009"):
        page.get_by_label(f"Select {name}").check()
    page.get_by_label("Value", exact=True).fill(MARKUP)
    page.press_on("Label")
    expect(page.locator(".tile").first).to_contain_text(f"label: {MARKUP}")
    assert work.count({"label": MARKUP}) == 4

    page.get_by_role("link", name="Label", exact=True).click()
    picked = (shown := page.locator(".card div > small").first).inner_text()
    page.keyboard.press("1")
    expect(page.locator("#toast")).to_contain_text("for 1 image")
    assert work.get(picked)["metadata"]["label"] == MARKUP
    page.keyboard.press("Control+z")
    expect(shown).to_have_text(picked)
    assert "label" not in work.get(picked)["metadata"]

    page.get_by_role("link", name="Suggestions").click()
    expect(page.locator(".card h2")).to_contain_text("% sure")
    for _ in range(25):  # which is more than are fetched at once
        last = shown.inner_text()
        page.keyboard.press("Enter")
        expect(shown).not_to_have_text(last)
    names = [MARKUP, "b", "c"]
    labelled = work.images({"label": {"$exists": True}})["images"]
    assert len(labelled) >= 30
    assert all(image["metadata"]["label"] == names[int(image["id"]) % 3] for image in labelled)

    work.upsert("149", metadata={"label": "b"})
    page.get_by_role("link", name="Suspects").click()
    expect(page.locator(".card h2")).to_contain_text("Labelled b, but looks like c")
    page.keyboard.press("Enter")
    expect(page.locator(".card")).to_contain_text("Nothing is left")
    assert work.get("149")["metadata"]["label"] == "c"


def test_the_map_zooms_to_thumbnails_and_a_lasso_selects(page, work):
    points = work.map()["points"]
    page.goto("/#map?field=site")
    expect(page.locator(".legend button")).to_have_text(["A", "B"])
    frame = (canvas := page.locator("canvas")).bounding_box()
    scale = min(frame["width"], frame["height"]) / 2.2 / np.array([frame["width"], frame["height"]])
    own = np.array([(point["x"], point["y"]) for point in points[::3]]) * scale + 0.5
    (left, top), (right, bottom) = own.min(axis=0) - 0.005, own.max(axis=0) + 0.005
    page.press_on("Lasso")
    drag(page, canvas, (left, top), (right, top), (right, bottom), (left, bottom))
    page.mouse.wheel(0, -320)
    expect(canvas).to_have_attribute("data-thumbnails", re.compile("^[1-9]"))
    page.get_by_role("link", name="50 images selected").click()
    expect(page.names).to_have_text([f"{n:03}" for n in range(0, 144, 3)])


def test_a_large_group_of_duplicates_on_a_phone(page, work):
    work.upsert_many([f"copy{n}" for n in range(61)], [noise(0)] * 61)
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto("/#duplicates")
    page.press_on("Show all 61")
    expect(page.locator(".group").first.locator(".score")).to_have_text(
        ["best", *["identical"] * 60]
    )
    expect(page.locator(".tile").first).to_contain_text("8 × 8 · 1 kB")
    page.names.first.click()
    expect(page.get_by_role("heading", name="Nearest neighbours")).to_be_visible()
    expect(page.locator(".tile").first).to_be_in_viewport(ratio=1)
    for view in ("Map", "Clusters", "Label", "Outliers"):
        page.get_by_role("link", name=view, exact=True).click()
        expect(page.locator("main")).to_have_attribute("aria-busy", "false", timeout=20_000)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_pictures_say_why_they_are_missing_and_come_back(page, work, tmp_path):
    work.add(write_noise(tmp_path / "0/a.png", 0).parent)
    shutil.rmtree(tmp_path / "0")
    page.route("**/thumbnail?*", lambda route: route.abort())
    page.goto("/")
    expect(page.locator(".tile").nth(1)).to_contain_text("Not loaded yet")
    page.unroute("**/thumbnail?*")
    expect(page.locator(".tile").nth(1).locator("img")).to_be_visible(timeout=10_000)
    expect(page.locator(".tile").first).to_contain_text("its drive is not mounted")


def test_a_collection_on_milvus(page, service):
    page.goto("/")
    page.get_by_label("Collection").select_option("far")
    expect(page.names).to_have_count(12)
    page.get_by_text("far0", exact=True).click()
    expect(page.names).to_have_count(11)
    page.press_on("Select all")
    page.get_by_label("Value", exact=True).fill("007")
    page.press_on("Label")
    expect(page.locator("#toast")).to_contain_text("11 images")
    assert (service.far.count({"label": "007"}), service.work.count({"label": "007"})) == (11, 0)
    for view, text in [("Map", "12 images"), ("Duplicates", "works on a local collection")]:
        page.get_by_role("link", name=view).click()
        expect(page.locator("main")).to_contain_text(text, timeout=20_000)
