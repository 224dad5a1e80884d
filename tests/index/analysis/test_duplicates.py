"""Copies are planted with Pillow, so what each must be called is known."""

import io
import os
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from PIL.Image import Transpose

from bench.data.near_misses import screenshot
from embed.decode import Upload, decode
from index.analysis.duplicates import catalogue, neighbours, verdicts
from index.analysis.duplicates.groups import find_groups
from index.analysis.duplicates.verification import Verdict
from index.collection import Collection
from index.local.store import DATABASE
from tests.toy_model import noise, write_toy_model


def photo(seed, size=(120, 90)):
    rng = np.random.default_rng(seed)
    layers = [
        Image.fromarray(rng.integers(256, size=(side, side, 3), dtype=np.uint8)).resize(size)
        for side in (5, 30)
    ]
    return Image.blend(*layers, 0.3)


def labelled(text):
    image = photo(0, (240, 200))
    draw = ImageDraw.Draw(image)
    draw.rectangle((60, 90, 170, 120), "white")
    draw.text((66, 96), text, "black", ImageFont.load_default(14))
    return image


def scratched(seed):
    image = photo(0, (240, 200))
    x, y = np.random.default_rng(seed).integers(30, 160, 2).tolist()
    ImageDraw.Draw(image, "RGBA").line((x, y, x + 14, y + 9), (255, 255, 255, 130))
    return image


@pytest.fixture
def add(empty, tmp_path):
    """Save images under their ids, and add them."""

    def add(images, collection=empty, quality=85):
        (folder := tmp_path / collection.name).mkdir(exist_ok=True)
        for name, image in images.items():
            image.save(folder / name, quality=quality)
        collection.add(folder, prefix="")
        return folder

    return add


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that the search decodes."""
    names = []
    monkeypatch.setattr(
        catalogue, "decode", lambda source, how: names.append(source.name) or decode(source, how)
    )
    return names


def groups(collection, against=None):
    return [group["ids"] for group in collection.duplicates(against)["groups"]]


def test_members_say_how_they_differ_from_the_best_copy(empty, add):
    best = photo(0)
    copies = {
        "recompressed.jpg": best,
        "resized.jpg": best.resize((80, 60)),
        "resized-.jpg": best.resize((64, 64)),
        "mirrored.jpg": best.transpose(Transpose.FLIP_LEFT_RIGHT),
        "mirrored-.jpg": best.transpose(Transpose.FLIP_TOP_BOTTOM),
        "turned.jpg": best.transpose(Transpose.ROTATE_90),
        "turned-.jpg": best.transpose(Transpose.ROTATE_180),
        "turned--.jpg": best.transpose(Transpose.ROTATE_270),
        "mirrored turned.jpg": best.transpose(Transpose.TRANSPOSE),
        "cropped.jpg": best.crop((14, 3, 118, 82)),
        "resized turned cropped.jpg": best.crop((5, 6, 110, 86))
        .rotate(90, expand=True)
        .resize((160, 210)),
    }
    folder = add(copies | {"best.png": best} | {f"{n}.png": photo(n) for n in range(1, 30)})
    empty.upsert("identical", folder / "best.png")
    [group] = empty.duplicates()["groups"]
    assert group["ids"][:2] == ["best.png", "identical"]
    assert group["ids"] == [member["id"] for member in group["members"]]
    members = {member.pop("id"): member for member in group["members"]}
    whole = {"width": 120, "height": 90, "bytes": (folder / "best.png").stat().st_size}
    assert members == {
        name: {
            "differs": name.removesuffix(".jpg").strip("-").split(),
            "width": image.width,
            "height": image.height,
            "bytes": (folder / name).stat().st_size,
        }
        for name, image in copies.items()
    } | {"best.png": {"differs": []} | whole, "identical": {"differs": ["identical"]} | whole}


@pytest.mark.parametrize("draw", [lambda n: labelled(f"SN 7310{n:02}"), scratched])
def test_a_digit_or_a_scratch_makes_another_picture_whose_copies_are_still_found(empty, add, draw):
    add({f"{n}.png": draw(n) for n in range(24)})
    assert groups(empty) == []
    add({"a.jpg": draw(7).resize((180, 150)), "b.jpg": draw(18).crop((20, 10, 230, 185))})
    add({"c.jpg": draw(21).transpose(Transpose.ROTATE_90)})
    assert groups(empty) == [["18.png", "b.jpg"], ["21.png", "c.jpg"], ["7.png", "a.jpg"]]


@pytest.mark.parametrize("method", list(Image.Resampling))
def test_a_resized_copy_matches_its_own_number_only(empty, add, method):
    copy = labelled("SN 731008").resize((180, 150), method)
    add({"copy.jpg": copy, "other.png": labelled("SN 731003")})
    assert groups(empty) == []
    add({"own.png": labelled("SN 731008")})
    if method != Image.Resampling.NEAREST:  # which drops whole strokes of small print
        assert groups(empty) == [["own.png", "copy.jpg"]]


def test_a_screenshot_is_found_with_half_its_title_bar(empty, add):
    screen = screenshot(np.random.default_rng(0), 0)
    add({"whole.png": screen, "part.jpg": screen.crop((100, 30, 1240, 650))})
    assert groups(empty) == [["whole.png", "part.jpg"]]


@pytest.mark.parametrize(("with_look_alike", "grouped"), [(0.8, 1), (3, 2)])
def test_a_resized_copy_is_tried_on_its_originals_look_alike(with_look_alike, grouped):
    scores = {(0, 1): 8, (0, 2): 0.7, (1, 2): with_look_alike}
    known = SimpleNamespace(
        of=lambda pairs: [Verdict(scores[pair], 0, (1, 1), resized=2 in pair) for pair in pairs],
        quality=lambda picture: -picture,
    )
    assert max(map(len, find_groups([0, 1, 2], [(0, 1), (0, 2)], known))) == grouped


def test_a_full_stop_shows_on_a_large_page(empty, add):
    pages = {}
    for name, total in [("a.png", "1000"), ("b.png", "10.00")]:
        pages[name] = page = Image.new("L", (1240, 1754), 255)
        draw, font = ImageDraw.Draw(page), ImageFont.load_default(18)
        draw.multiline_text((100, 100), "Delivered as agreed, with thanks\n" * 30, 0, font)
        draw.text((900, 1500), "10  00", 0, font)
        draw.text((923, 1500), "." * total.count("."), 0, font)
    add(pages | {"c.jpg": pages["b.png"]})
    assert [sorted(group) for group in groups(empty)] == [["b.png", "c.jpg"]]


def test_what_fits_two_originals_does_not_join_them(empty, add):
    one, other = labelled("SN 731008"), labelled("SN 731009")
    add({"one.png": one, "other.png": other, "tiny.png": one.resize((24, 20))})
    add({"enlarged.png": one.resize((30, 25)).resize((480, 400))})
    assert not any({"one.png", "other.png"} <= set(group) for group in groups(empty))
    assert not any("other.png" in group for group in groups(empty))


def test_edits_and_neighbouring_views_are_no_copies(empty, add):
    wide = photo(0, (140, 90))
    view = wide.crop((0, 0, 120, 90))
    add(
        {
            "view.png": view,
            "next.png": wide.crop((8, 0, 128, 90)),
            "grey.png": view.convert("L"),
            "brighter.png": view.point(lambda level: level + 6),
            "blurred.png": view.filter(ImageFilter.GaussianBlur(4)),
        }
        | {f"{level}.png": Image.new("L", (40, 40), level) for level in (100, 101, 255)}
    )
    assert groups(empty) == []


def test_many_copies_make_one_group_for_few_comparisons(empty, add):
    best, counts = photo(0), []
    sizes = [(60 + 2 * n, 45 + n) for n in range(20)]
    add({"best.png": best} | {f"{size}.jpg": best.resize(size) for size in sizes})
    add({f"crop {size}.jpg": best.crop((12, 9, 120, 90)).resize(size) for size in sizes})
    [group] = empty.duplicates(update=lambda done, _: counts.append(done))["groups"]
    assert (group["ids"][0], len(group["ids"])) == ("best.png", 41)
    assert counts[-1] < 8 * 41


def test_equal_files_are_read_once_for_their_size(empty, add, reads):
    add({f"{n}.png": Image.new("L", (16, 12)) for n in range(300)})
    [group] = empty.duplicates()["groups"]
    assert [member["differs"] for member in group["members"]] == [[]] + [["identical"]] * 299
    assert len(reads) == 1


def test_verdicts_are_kept_and_only_new_pairs_are_read(empty, add, reads):
    add({f"{n}.{suffix}": photo(n) for n in range(5) for suffix in ("png", "jpg")})
    first = empty.duplicates()
    assert (first["total"], len(set(reads))) == (5, 10)
    reads.clear()
    with Collection() as reopened:
        assert (reopened.duplicates(), reads) == (first, [])
    add({"9.png": photo(9), "9.jpg": photo(9)})
    assert (empty.duplicates()["total"], set(reads)) == (6, {"9.png", "9.jpg"})


def test_the_cache_shrinks_and_may_be_damaged(empty, add, home):
    add({f"{n}.{suffix}": photo(n) for n in range(4) for suffix in ("png", "jpg")})
    first, file = empty.duplicates(), home / "collections/default/verdicts"
    whole = file.read_bytes()
    for damaged in (whole[:-9], whole.replace(b"120", b"121"), os.urandom(999), b""):
        file.write_bytes(damaged)
        with Collection() as reopened:
            assert reopened.duplicates() == first
        assert sorted(file.read_bytes().splitlines()) == sorted(whole.splitlines())
    empty.delete([f"{n}.jpg" for n in range(4)])
    assert (empty.duplicates()["total"], file.read_bytes()) == (0, b"")


def test_an_original_that_is_gone_or_changed_is_named_and_not_grouped(empty, add):
    folder = add({f"{n}.{suffix}": photo(n) for n in range(3) for suffix in ("png", "jpg")})
    add({"twin.png": photo(3), "twin too.png": photo(3)})
    assert empty.duplicates()["total"] == 4
    (folder / "0.png").unlink()
    (folder / "twin.png").unlink()
    photo(8).save(folder / "1.jpg")
    os.utime(folder / "2.png", (0, 0))
    assert groups(empty) == [["2.png", "2.jpg"]]
    assert {each["id"]: each["reason"] for each in empty.duplicates()["skipped"]} == {
        "0.png": "its file is missing",
        "twin.png": "its file is missing",
        "1.jpg": "its file has changed since it was added",
    }


def test_an_original_that_no_longer_decodes_is_named(empty, add, monkeypatch):
    add({"a.png": photo(0), "a.jpg": photo(0)})
    monkeypatch.setattr(catalogue, "decode", lambda _, how: decode(Upload("", io.BytesIO()), how))
    found = empty.duplicates()
    assert (found["groups"], found["skipped"]) == (
        [],
        [{"id": "a.jpg", "reason": "the file is empty"}],
    )


def test_a_link_is_not_the_copy_to_keep(empty, add):
    folder = add({"b.png": photo(0)})
    empty.delete(["b.png"])
    (folder / "a.png").symlink_to("b.png")
    add({})
    assert groups(empty) == [["b.png", "a.png"]]


def test_the_collection_takes_writes_during_a_search(empty, add, home, monkeypatch):
    add({"a.png": photo(0), "a.jpg": photo(0)})
    verify = verdicts.verify

    def verify_after_a_write(*arguments):
        empty.upsert("new", noise(0))
        with closing(sqlite3.connect(home / "collections/default" / DATABASE, timeout=1)) as db:
            # Any open transaction would block this.
            assert db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0
        return verify(*arguments)

    monkeypatch.setattr(verdicts, "verify", verify_after_a_write)
    assert groups(empty) == [["a.png", "a.jpg"]]


def test_groups_span_collections_with_different_models(empty, add):
    assert empty.duplicates() == {"total": 0, "groups": [], "skipped": []}
    add({"a.jpg": photo(0).crop((9, 0, 120, 82)), "b.png": photo(1), "b.jpg": photo(1)})
    write_toy_model("another", seed=1)
    with Collection.create("test", "another") as test:
        assert empty.duplicates("test")["total"] == 0
        add({"leak.png": photo(0), "c.png": photo(2), "c.jpg": photo(2)}, test)
    [group] = empty.duplicates("test")["groups"]
    assert (group["ids"], group["others"]) == (["a.jpg"], ["leak.png"])
    assert [(each["id"], each["other"], each["differs"]) for each in group["members"]] == [
        ("leak.png", True, []),
        ("a.jpg", False, ["cropped"]),
    ]


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (300, 2)])
def test_slivers_are_compared_too(empty, size):
    for name in ("PNG", "BMP"):
        photo(0, size).save(file := io.BytesIO(), name)
        empty.upsert(name, Upload(name, file))
    assert [sorted(group) for group in groups(empty)] == [["BMP", "PNG"]]


def test_lists_find_the_near_pairs_that_comparing_all_would(monkeypatch):
    monkeypatch.setattr(neighbours, "_EXACT_UP_TO", 100)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(4100, 16))
    vectors = np.vstack([vectors, vectors + rng.normal(0, 0.01, vectors.shape), vectors[:1]])
    expected = [[0, 4100], [0, 8200], *([n, n + 4100] for n in range(1, 4100))]
    assert neighbours.near_pairs(vectors, 1).tolist() == expected
