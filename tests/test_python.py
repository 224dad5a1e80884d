"""`import lookalike`, as a script or a notebook uses it."""

import io
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import lookalike
from tests.pictures import PICTURE
from tests.toy_model import DIM, expected_embedding, write_noise, write_toy_model

FORMS = {
    "text": str,
    "path": Path,
    "bytes": Path.read_bytes,
    "file": lambda path: io.BufferedReader(io.BytesIO(path.read_bytes())),
    "pillow": lambda path: Image.open(io.BytesIO(path.read_bytes())),
    "array": lambda path: np.asarray(FORMS["pillow"](path)),
    "int64": lambda path: FORMS["array"](path).astype(int),
    "floats": lambda path: FORMS["array"](path) / 255,
    "deep": lambda path: FORMS["array"](path).astype(np.uint16) * 257,
}


@pytest.fixture
def photos(tmp_path):
    write_toy_model()
    return [write_noise(tmp_path / f"photos/{seed}.png", seed) for seed in range(5)]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_an_image_is_the_same_image(photos, form):
    expected, model = np.array([*map(expected_embedding, photos)]), lookalike.load("toy")
    np.testing.assert_allclose(model.embed(form(photos[0])), expected[0], atol=1e-5)
    np.testing.assert_allclose(model.embed(map(form, photos)), expected, atol=1e-5)
    with lookalike.open() as collection:
        collection.upsert("0", form(photos[0]))
        collection.upsert_many([*"1234"], map(form, photos[1:]))
        np.testing.assert_allclose(collection.embeddings([*"01234"]), expected, atol=1e-5)
        assert collection.search(form(photos[3]))["results"][0]["id"] == "3"
        np.testing.assert_allclose(model.embed(collection.original("2")), expected[2], atol=1e-5)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_a_pillow_image_is_read_as_its_file_is(photos, mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture = Image.fromarray(np.dstack([PICTURE, PICTURE[..., 0]]))
    picture = picture.convert("L").convert(mode) if mode == "I;16" else picture.convert(mode)
    picture.save(file := io.BytesIO(), "JPEG" if mode == "CMYK" else "PNG", exif=exif)
    saved, opened = lookalike.load().embed([file, Image.open(io.BytesIO(file.getvalue()))])
    assert saved @ opened > 0.999


def test_a_folder_a_stack_and_nothing(photos):
    model, expected = lookalike.load(), [*map(expected_embedding, photos)]
    assert lookalike.find_images(str(photos[0].parent)) == photos
    for images in (str(photos[0].parent), np.stack([*map(FORMS["array"], photos)])):
        np.testing.assert_allclose(model.embed(images), expected, atol=1e-5)
    assert model.embed([]).shape == (0, DIM)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((3, 32, 32)), "channels last"),
        (np.array([["a"]]), "not of numbers"),
        (io.StringIO("a"), "as text"),
        ("absent.jpg", "absent.jpg: No such file"),
        (None, "NoneType"),
    ],
)
def test_what_is_no_image_is_named(photos, image, cause):
    with pytest.raises(lookalike.LookalikeError, match=cause):
        lookalike.load().embed([photos[0], image])


def test_a_collection_as_a_table(photos):
    with lookalike.open("shop") as shop:
        assert (shop.to_arrow().num_rows, shop.embeddings().shape) == (0, (0, DIM))
        shop.add(str(photos[0].parent))
        fields = {"n": np.int64(3), "x": np.float32(0.1), "on": date(2024, 5, 31), "id": "own"}
        shop.upsert("photos/1.png", metadata=fields | {"tags": np.arange(2), "deep": {"a": 1}})
        shop.upsert("photos/2.png", metadata={"n": 1.5, "deep": {"a": "1"}})
        assert shop.count(fields) == shop.count({"tags": {"$in": np.arange(1)}}) == 1
        rows = shop.to_arrow().to_pylist()
        np.testing.assert_array_equal([row.pop("embedding") for row in rows], shop.embeddings())
    plain = {"n": 3, "x": 0.1, "on": "2024-05-31", "tags": [0, 1], "deep.a": "1"}
    assert rows[1] == plain | {"id": "photos/1.png", "metadata.id": "own"}
    assert (rows[2]["n"], rows[2]["deep.a"], rows[2]["x"]) == (1.5, '"1"', None)


def test_collections_on_one_model_share_it(photos):
    with lookalike.open("a") as first, lookalike.open("b") as second:
        assert first.embedder is second.embedder


@pytest.mark.parametrize("own", ["index.py", "embed.py", "index/__init__.py"])
def test_a_file_that_hides_a_package_is_named_and_not_run(tmp_path, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("print('ran')")
    command = [sys.executable, "-c", "import lookalike"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert f"{tmp_path / own.partition('/')[0]} hides" in done.stderr
    assert not done.stdout
