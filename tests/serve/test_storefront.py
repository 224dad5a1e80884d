"""The storefront's guide as it is written, and what the read key and the links do not open."""

import json
import os
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from embed.errors import SetupError
from index.collection import Collection
from serve import access, links
from tests.commands import ROOT, serving
from tests.manual import examples
from tests.toy_model import noise, write_noise, write_toy_model

GUIDE = [ROOT / "docs/storefront.md"]
READ, FULL = ({"authorization": f"Bearer {key}"} for key in ("for-the-page", "secret"))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    work = tmp_path_factory.mktemp("shop")
    add, serve, reload = examples("sh", GUIDE)
    for seed in range(9):
        write_noise(work / f"catalogue/A-{seed // 3 + 1}00/{seed}.png", seed)
    (work / "products.csv").write_text(*examples("csv", GUIDE))
    (work / "key.txt").write_text("secret\n")
    site = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=work))
    threading.Thread(target=site.serve_forever).start()
    origin = f"http://localhost:{site.server_port}"
    with site, pytest.MonkeyPatch.context() as patch:
        try:
            patch.setenv("LOOKALIKE_HOME", str(work / "home"))
            patch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
            write_toy_model()
            for name in ("outlet", "private"):
                with Collection.create(name) as collection:
                    collection.upsert(name, noise(0))
            script = add + reload + serve.replace("bentoml serve serve.service:Lookalike", "env")
            script = script.replace("https://shop.example", origin).replace("=shop", "=shop,outlet")
            printed = subprocess.check_output(["sh", "-ec", script], cwd=work, text=True)
            settings = dict(re.findall(r"^(LOOKALIKE_\w+)=(.*)", printed, re.M))
            with serving(work / "home", "serve.service:Lookalike", cwd=work, **settings) as client:
                [page] = examples("html", GUIDE)
                service = str(client.base_url).rstrip("/")
                (work / "index.html").write_text(page.replace("http://localhost:3000", service))
                client.work, client.origin = work, origin
                yield client
        finally:
            site.shutdown()


def test_the_guides_page_on_another_origin(shop, browser):
    with browser.new_page() as page:
        page.goto(shop.origin)
        page.get_by_label("Photo").set_input_files(shop.work / "catalogue/A-200/4.png")
        expect(products := page.locator("main button")).to_have_text(["Wool coat", "Linen shirt"])
        expect(products.first.locator("img")).to_have_js_property("naturalWidth", 256)
        products.first.click()
        expect(products).to_have_text(["Linen shirt"])
    for origin, allowed in [(shop.origin, shop.origin), ("https://other.test", None)]:
        refusal = shop.get("/info", headers={"origin": origin})
        assert refusal.headers.get("access-control-allow-origin") == allowed


def test_the_read_key_changes_and_exports_nothing_on_any_route(shop):
    document = shop.get("/docs.json", headers=READ).json()
    routes = [(method, path) for path, each in document["paths"].items() for method in each]
    routes += [
        ("post", each["route"]) for each in shop.get("/schema.json", headers=READ).json()["routes"]
    ]
    routes += [("get", "/static/page.js")]
    before = shop.get("/export?format=parquet", headers=FULL).content
    image_id, refused = "catalogue/A-100/0.png", set()
    bodies = [
        {"json": {"ids": [image_id]}},
        {"json": {"id": image_id, "metadata": {"a": 1}}},
        {"json": {"ids": [image_id], "metadata": [{"a": 1}]}},
        {"files": {"csv": b"id,a\n0.png,1"}},
        {"params": {"id": image_id}},
        {},
    ]
    for method, path in routes:
        for body in bodies:
            response = shop.request(method, path, headers=READ, **body)
            refused |= {path} if response.status_code == 403 else set()
            assert (
                b"embedding" not in response.content
                or not response.is_success
                or path == "/metrics"
            )
            assert not response.content.startswith(b"\x89PNG")
    writes = {"/upsert", "/upsert_many", "/delete", "/metadata", "/migrate", "/suggest"}
    assert refused == writes | {"/export", "/image", "/bentoml/upsert", "/bentoml/delete"}
    assert shop.get("/export?format=parquet", headers=FULL).content == before


def test_only_listed_collections_are_reached(shop):
    listed = shop.get("/collections", headers=READ).json()["collections"]
    assert listed == [{"name": "shop", "images": 9}, {"name": "outlet", "images": 1}]
    [group] = shop.get("/duplicates?against=outlet", headers=READ).json()["groups"]
    assert group["others"] == ["outlet"]
    for path in ("/images?collection=private", "/duplicates?against=private", "/info?collection="):
        assert shop.get(path, headers=FULL).status_code == 404
    ids, files = json.dumps(["x", "y"]), [("images", noise(n).file.getvalue()) for n in (20, 21)]
    stored = shop.post(
        "/upsert_many?collection=outlet", files=files, data={"ids": ids}, headers=FULL
    )
    assert stored.json() == {"stored": 2, "broken": []}
    fields = {"collection": "outlet", "k": 1, "format": "csv"}
    sheet = shop.post("/search_many", files=files, data=fields, headers=READ).text
    assert re.findall(r"^(\d),(\w)", sheet, re.M) == [("0", "x"), ("1", "y")]
    gone = {"collection": "outlet", "filter": {"id": {"$ne": "outlet"}}}
    assert shop.post("/delete?collection=shop", json=gone, headers=FULL).status_code == 400
    assert shop.post("/delete", json=gone, headers=FULL).json() == {"deleted": 2}
    assert shop.get("/count", params={"filter": '{"price": 180}'}, headers=READ).json() == {
        "total": 3
    }


def test_a_link_opens_one_thumbnail_for_a_while(shop, monkeypatch):
    [image] = shop.get("/images?limit=1&thumbnail=32", headers=READ).json()["images"]
    assert shop.get(link := image["thumbnail"]).headers["content-type"] == "image/jpeg"
    for old, new in [
        ("0.png", "1.png"),
        ("=32", "=64"),
        ("=shop", "=outlet"),
        ("thumbnail", "image"),
    ]:
        assert shop.get(link.replace(old, new)).status_code == 401
    assert shop.get(f"{link}&id=x").status_code == 401
    monkeypatch.setenv("LOOKALIKE_READ_KEY", "for-the-page")
    links._signing_key.cache_clear()
    now = links.time.time()
    for age, status in [(3500, 200), (7201, 401)]:  # as a replica made them
        with monkeypatch.context() as earlier:
            earlier.setattr(links.time, "time", lambda age=age: now - age)
            link = links.thumbnail_link("shop", image["id"], 32)
        assert shop.get(link).status_code == status


def test_without_a_key_all_workers_know_a_link(client):
    link = client.get("/get?id=photos/1.png&thumbnail=32").json()["thumbnail"]
    for path, policy in [(link, "cross-origin")] * 8 + [(link[:-1], "same-origin")]:
        response = httpx.get(client.base_url.join(path), trust_env=False)
        assert response.headers["cross-origin-resource-policy"] == policy


@pytest.mark.parametrize("origins", ["*", "shop.example", "https://shop.example/page"])
def test_origins_that_would_not_do_what_was_meant(origins, monkeypatch):
    monkeypatch.setenv("LOOKALIKE_ORIGINS", f"https://a.test/, {origins}")
    with pytest.raises(SetupError, match="LOOKALIKE_ORIGINS"):
        access.origins()
