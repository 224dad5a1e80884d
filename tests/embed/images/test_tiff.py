import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from embed.decode import Preprocessing, decode, survey
from embed.errors import BrokenImageError
from tests.pictures import DEEP, GREY, PICTURE, SIZE, X, Y, encoded, error_from, read, tiff

TEXTURE = np.random.default_rng(0).integers(40, 200, GREY.shape).astype("u1")
PLANES = np.moveaxis(PICTURE, 2, 0)


def no_data(value):
    return [(42113, "s", 0, str(value), True)]


@pytest.mark.parametrize(
    "infrared",
    [
        TEXTURE,
        40 + GREY // 2,
        np.where(X < 30, 255, TEXTURE),
        np.where(X < 90, 0, np.where(Y < 2, 255, TEXTURE)),
        0 * GREY,
    ],
    ids=["plain", "smooth", "clouds", "edge of the scene", "empty"],
)
@pytest.mark.parametrize(("scale", "dtype"), [(1, "u1"), (16, "u2"), (1 / 255, "f4")])
@pytest.mark.parametrize("tag", ["unassalpha", "assocalpha", "unspecified"])
def test_an_infrared_band_is_not_opacity(infrared, scale, dtype, tag):
    bands = (np.dstack([PICTURE, infrared]).astype(float) * scale).astype(dtype)
    assert error_from(tiff(bands, photometric="rgb", extrasamples=[tag])) < 1


@pytest.mark.parametrize("opacity", [X >= 64, X / 127, X >= 0], ids=["cut", "fade", "opaque"])
@pytest.mark.parametrize(("full", "dtype"), [(255, "u1"), (4095, "u2"), (65535, "u2"), (1, "f4")])
@pytest.mark.parametrize("tag", ["unassalpha", "assocalpha"])
def test_true_alpha_is_opacity_at_any_depth(opacity, full, dtype, tag):
    opacity = opacity[..., None]
    colour = PICTURE[:, ::-1] / 255
    stored = np.dstack([colour * opacity if tag == "assocalpha" else colour, opacity]) * full
    stored = (stored if dtype == "f4" else stored.round()).astype(dtype)
    expected = (255 * (colour * opacity + 1 - opacity)).round().astype("u1")
    assert error_from(tiff(stored, photometric="rgb", extrasamples=[tag]), expected) < 1.5


@pytest.mark.parametrize(
    ("dtype", "gap"),
    [("f4", -9999), ("f4", "nan"), ("f4", -99.9), ("u2", 65535), ("i2", -32768), ("u2", 0)],
)
def test_declared_gaps_are_black_and_have_no_part_in_the_levels(dtype, gap, tmp_path):
    samples = np.where(Y < 40, float(gap), 2000 + 4.0 * GREY).astype(dtype)
    (tmp_path / "edge.tif").write_bytes(data := tiff(samples, extratags=no_data(gap)))
    (tmp_path / "sea.tif").write_bytes(tiff(samples[:40], extratags=no_data(gap)))
    levels = survey(sorted(tmp_path.iterdir())).levels
    assert levels == (2000, 3016)
    assert error_from(data, GREY * (Y >= 40), levels=levels) < 1
    assert error_from(data, ((2000 + 4.0 * GREY) / 4095 * 255).astype("u1") * (Y >= 40)) < 1


@pytest.mark.parametrize("gap", [0, 255])
def test_in_8_bits_a_gap_is_a_pixel_whose_every_band_is_marked(gap):
    outside = (Y > 80)[..., None]
    data = tiff(np.where(outside, gap, PICTURE).astype("u1"), extratags=no_data(gap))
    assert error_from(data, PICTURE * ~outside) == 0


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        *((axes, {"ome": True}) for axes in ("CYX", "ZCYX", "CZYX", "TCZYX")),
        *((axes, {"imagej": True}) for axes in ("CYX", "TZCYX")),
        ("ZCYX", {"imagej": True, "truncate": True}),
        ("CTYX", {"compression": "zlib", "tile": (32, 32)}),
        ("YXC", {}),
    ],
)
@pytest.mark.parametrize("picture", [PICTURE, DEEP], ids=["8 bits", "12 bits"])
def test_channels_become_colours(axes, options, picture):
    sizes = {"T": 2, "Z": 2, "C": 5, "Y": 96, "X": 128}
    stack = np.zeros([sizes[axis] for axis in axes], picture.dtype)
    for channel, colour in enumerate([0, 1, 2, 1, 0]):
        where = {"T": 0, "Z": 0, "C": channel}
        stack[tuple(where.get(axis, slice(None)) for axis in axes)] = picture[..., colour]
    data = tiff(stack, photometric="minisblack", metadata={"axes": axes}, **options)
    assert error_from(data) < 0.5
    assert error_from(data, bands=(5, 4, 3)) < 0.5


@pytest.mark.parametrize("count", [2, 5, 6, 13])
def test_an_array_with_its_bands_last(count):
    data = tiff(np.tile(DEEP, 5)[..., :count])
    assert error_from(data, PICTURE[..., [0, 1, min(2, count - 1)]]) < 0.5
    assert (read(data).width, read(data).height) == (128, 96)


def test_unlabelled_pages_are_bands_only_on_request():
    data = tiff(np.tile(PLANES, (2, 1, 1)))
    assert error_from(data, GREY) == 0
    assert error_from(data, bands=(4, 5, 6)) == 0


def test_signed_bytes_run_from_black_to_white():
    assert error_from(tiff((PICTURE.astype(int) - 128).astype("i1"), photometric="rgb")) == 0
    assert error_from(tiff((GREY.astype(int) - 128).astype("i1")), GREY) == 0


YCBCR = np.asarray(Image.fromarray(PICTURE).convert("YCbCr"))
CMYK = np.asarray(Image.fromarray(PICTURE).convert("CMYK"))
RGB = {"photometric": "rgb"}


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        *((PICTURE, {"compression": codec}) for codec in ("webp", "jpeg2000", "lerc", "jpegxl")),
        (PICTURE, {"compression": "png", "tile": (64, 48)}),
        (PICTURE, {"compression": "jpeg", "tile": (32, 32), "extratags": no_data(0)}),
        (PLANES, {**RGB, "planarconfig": "separate", "compression": "lerc", "tile": (32, 32)}),
        (np.dstack([PICTURE, *[GREY] * 4]), {**RGB, "extrasamples": [0] * 4}),
        (np.dstack([PICTURE, GREY, GREY | 255]), {**RGB, "extrasamples": [0, 2]}),
        (np.stack([*PLANES, GREY]), {**RGB, "extrasamples": [0], "planarconfig": "separate"}),
        (YCBCR, {"photometric": "ycbcr", "subsampling": (1, 1)}),
        (YCBCR, {"photometric": "ycbcr", "subsampling": (1, 1), "compression": "zlib"}),
        (CMYK, {"photometric": "separated", "compression": "lerc"}),
    ],
)
def test_8_bit_layouts_and_codecs(samples, options):
    assert error_from(tiff(samples, **options)) < 3


@pytest.mark.parametrize(("dtype", "codec"), [("u1", None), ("u1", "lerc"), ("u2", None)])
def test_palettes(dtype, codec):
    palette = np.zeros((3, np.iinfo(dtype).max + 1), "u2")
    palette[:, :128] = (colours := PICTURE[20]).T.astype("u2") * 257
    data = tiff(X.astype(dtype), colormap=palette, photometric="palette", compression=codec)
    assert error_from(data, colours[X]) == 0


@pytest.mark.parametrize("layout", ["subifds", "ome", "pages"])
def test_a_pyramid_over_the_limit_is_read_from_a_level(layout, monkeypatch):
    monkeypatch.setattr("embed.images.picture.MAX_PIXELS", 100_000)
    base, half = (PICTURE.repeat(n, 0).repeat(n, 1) for n in (4, 2))
    file = io.BytesIO()
    with tifffile.TiffWriter(file, ome=layout == "ome") as writer:
        options = {"tile": (64, 64), "metadata": None if layout == "pages" else {}}
        writer.write(0 * base, subifds=None if layout == "pages" else 2, **options)
        for level in (half, PICTURE):
            writer.write(level, subfiletype=1, **options)
    assert error_from(file.getvalue()) == 0
    assert read(file.getvalue())[1:] == (512, 384)
    with pytest.raises(BrokenImageError, match="512×384 is over the limit"):
        read(tiff(base))


def test_no_other_file_is_opened_on_a_files_word(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("other.ome.tif", 4095 - DEEP[..., 0], ome=True, metadata={"UUID": "1"})
    link = '<UUID FileName="other.ome.tif">urn:uuid:1</UUID>'
    xml = (
        '<OME UUID="urn:uuid:2"><Image><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="128" '
        'SizeY="96" SizeC="1" SizeZ="1" SizeT="1">'
        f"<TiffData>{link}</TiffData></Pixels></Image></OME>"
    )
    tifffile.imwrite("a.tif", np.stack([DEEP[..., 0]] * 2), description=xml, metadata=None)
    assert np.array_equal(
        decode(tmp_path / "a.tif", Preprocessing(SIZE)).pixels, read(tiff(DEEP[..., 0])).pixels
    )


@pytest.mark.parametrize("samples", [PICTURE, DEEP])
@pytest.mark.parametrize("codec", [None, "zlib", "lzw"])
def test_a_truncated_tiff_is_refused(samples, codec):
    data = tiff(samples, compression=codec)
    with pytest.raises(BrokenImageError):
        read(data[: len(data) * 3 // 4])


def test_damage_in_a_later_page_does_no_harm():
    data = encoded(PICTURE, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)])
    assert error_from(data[: PICTURE.size + 200]) == 0
