import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from embed.decode import Preprocessing, decode, decode_all, parse_bands, survey
from embed.errors import BrokenImageError, LookalikeError
from tests.pictures import DEEP, GREY, PICTURE, SIZE, X, Y, encoded, error_from, read, tiff


@pytest.mark.parametrize(
    ("image_format", "options"),
    [
        *((name, {}) for name in ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM", "AVIF")),
        ("HEIF", {}),
        ("JPEG", {"progressive": True}),
        ("TIFF", {"compression": "tiff_lzw"}),
    ],
)
def test_every_format_gives_the_same_picture(image_format, options):
    assert error_from(encoded(PICTURE, image_format, **options)) < 4


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_cmyk(image_format):
    assert error_from(encoded(Image.fromarray(PICTURE).convert("CMYK"), image_format)) < 3


# How a camera stores an upright picture, for each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "deep"])
def test_orientation(image_format, orientation):
    stored = np.ascontiguousarray(STORED[orientation](PICTURE))
    if image_format == "deep":
        data = tiff(stored.astype("u2") * 257, extratags=[(274, "H", 1, orientation)])
    else:
        exif = Image.Exif()
        exif[0x0112] = orientation
        data = encoded(stored, image_format, exif=exif.tobytes())
    assert error_from(data) < 4
    assert read(data).aspect == pytest.approx(128 / 96)


def test_an_icc_profile_is_honoured():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    assert error_from(encoded(PICTURE[..., ::-1], "PNG", icc_profile=swapped)) < 1
    assert error_from(encoded(PICTURE, "PNG", icc_profile=b"damaged")) == 0
    assert error_from(encoded(PICTURE, "PNG", icc_profile=srgb)) == 0


def test_transparency_goes_onto_white():
    alpha = np.where(X < 64, 0, 255).astype(np.uint8)
    expected = np.where(alpha[..., None], PICTURE, 255).astype(np.uint8)
    rgba = np.dstack([PICTURE, alpha])
    assert error_from(encoded(rgba, "PNG"), expected) < 1
    assert error_from(imagecodecs.png_encode(rgba.astype("u2") * 257), expected) < 1
    for mode in ("P", "L"):
        assert read(encoded(Image.new(mode, (9, 9)), "PNG", transparency=0)).pixels.min() == 255


@pytest.mark.parametrize("image_format", ["GIF", "WEBP", "PNG", "TIFF"])
def test_an_animation_gives_its_first_frame(image_format):
    later = [Image.fromarray(255 - PICTURE)]
    assert error_from(encoded(PICTURE, image_format, save_all=True, append_images=later)) < 4


def netpbm(samples):
    return (
        b"P%d\n# a comment\n128 96\n65535\n" % (samples.ndim + 3) + samples.astype(">u2").tobytes()
    )


@pytest.mark.parametrize("full_scale", [1023, 4095, 65535])
@pytest.mark.parametrize("picture", [PICTURE, PICTURE[..., 0]], ids=["rgb", "grey"])
@pytest.mark.parametrize("write", [imagecodecs.png_encode, tiff, netpbm])
def test_deep_images_match_their_8_bit_twins(write, picture, full_scale):
    assert error_from(write((picture / 255 * full_scale).round().astype("u2")), picture) < 0.5


@pytest.mark.parametrize(
    "data",
    [
        tiff((PICTURE / 255).astype("f4"), photometric="rgb"),
        tiff(PICTURE.astype("f8"), photometric="rgb", compression="zlib"),
        tiff(PICTURE.astype("u2") * 16, compression="lzw", byteorder=">"),
        tiff(PICTURE.transpose(2, 0, 1).astype("u2") * 16, photometric="rgb", planarconfig=2),
        tiff(np.tile(PICTURE, 4).astype("u2") * 16, photometric="minisblack", planarconfig=1),
        tiff(np.tile(PICTURE, 4), photometric="minisblack", planarconfig=1),
    ],
    ids=["float", "float to 255", "big-endian LZW", "planar", "12 bands", "12 bands of 8 bits"],
)
def test_scientific_tiffs(data):
    assert error_from(data) < 1


def test_a_folders_levels_keep_absolute_intensity(tmp_path):
    for peak in (900, 4000):
        tifffile.imwrite(tmp_path / f"{peak}.tif", (X / 127 * peak).astype("u2"))
    paths = [tmp_path / "900.tif", tmp_path / "4000.tif"]
    found = survey(paths)
    dim, bright = (decode(path, Preprocessing(SIZE, found.levels)).pixels for path in paths)
    assert found.side == 128
    assert dim.mean() / bright.mean() == pytest.approx(900 / 4000, abs=0.01)


def test_shrinking_is_antialiased():
    fine_stripes = np.tile(np.array([0, 255], np.uint8), (333, 167))
    assert np.ptp(read(encoded(fine_stripes, "PNG")).pixels) < 20


def png_of_size(side, depth=8):
    data = bytearray(encoded(PICTURE, "PNG"))
    data[16:25] = struct.pack(">IIB", side, side, depth)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>not found</html>", "not a JPEG"),
        (encoded(PICTURE, "JPEG")[:900], "truncated"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "damaged"),
        (png_of_size(16_000), "over the limit"),
        (png_of_size(100_000, depth=16), "over the limit"),
    ],
    ids=["empty", "html", "truncated", "header", "large", "huge"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_broken_image_is_named_with_its_reason(data, reason):
    with pytest.raises(BrokenImageError, match=f"sample: .*{reason}"):
        read(data)


@given(st.sampled_from(["JPEG", "PNG", "GIF", "TIFF", "WEBP"]), st.integers(0, 300), st.binary())
@pytest.mark.filterwarnings("ignore")
def test_damage_gives_a_picture_or_a_named_error(image_format, place, junk):
    data = bytearray(encoded(PICTURE, image_format))
    data[place : place + len(junk)] = junk
    try:
        shape = read(bytes(data)).pixels.shape
    except BrokenImageError:
        return
    assert shape == (SIZE, SIZE, 3)


def test_the_rest_go_on_after_a_broken_image(tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(300)]
    for path in paths:
        path.write_bytes(b"?" if path.stem == "7" else encoded(PICTURE[:4, :4], "PNG"))
    broken = []
    decoded = [path for path, _ in decode_all(paths, Preprocessing(8), broken.append)]
    assert decoded == paths[:7] + paths[8:]
    assert ["7.png" in str(error) for error in broken] == [True]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "1"])
@pytest.mark.parametrize("size", [(1601, 907), (37, 2500), (SIZE, SIZE), (5, 3)])
def test_shrinking_by_tiles_gives_exactly_what_pillow_gives_at_once(mode, size):
    noise = np.random.default_rng(0).integers(0, 200, (*size[::-1], 4), np.uint8)
    image = Image.fromarray(noise)
    image = image.convert(mode) if "A" in mode else image.convert("RGB").convert(mode)
    whole = image.convert({"P": "RGB", "1": "L"}.get(mode, mode))
    small = whole.resize((SIZE, SIZE), reducing_gap=3).convert("RGBA")
    expected = Image.composite(small, Image.new("RGBA", small.size, "white"), small).convert("RGB")
    found = read(encoded(image, "PNG", compress_level=0))
    assert np.array_equal(found.pixels, expected)
    assert (found.width, found.height) == size


@pytest.mark.parametrize(
    ("colour", "ground"),
    [((255, 255, 255), 64), ((235, 240, 230), 64), ((0, 0, 0), 255), ((255, 255, 0), 255)],
)
@pytest.mark.parametrize("image_format", ["PNG", "WEBP", "GIF", "TIFF"])
def test_a_mark_on_transparency_stays_visible(image_format, colour, ground):
    ring = np.abs(np.hypot(X - 64, Y - 48) - 30) < 8
    mark = np.dstack([np.full((96, 128, 3), colour), 255 * ring]).astype("u1")
    expected = np.where(ring[..., None], colour, ground).astype("u1")
    assert error_from(encoded(mark, image_format), expected) < 2


def test_a_white_page_with_a_shadow_or_round_corners_stays_on_white():
    page = np.full((96, 128, 4), 255, "u1")
    page[40:56, 30:90, :3] = 0
    cornered, shadowed = page.copy(), page.copy()
    cornered[:8, :8] = 0
    margin = np.maximum(np.abs(X - 64) - 44, np.abs(Y - 48) - 28).clip(0)
    shadowed[margin > 0, :3] = 0
    shadowed[..., 3] = (255 - 20 * margin).clip(0)
    for samples in (cornered, shadowed):
        assert read(encoded(samples, "PNG")).pixels[0, 0].tolist() == [255, 255, 255]


def test_chosen_bands_become_the_colours():
    stack = np.zeros((96, 128, 8), "u2")
    stack[..., [7, 3, 2]] = DEEP
    data = tiff(stack, photometric="minisblack", planarconfig="contig")
    assert error_from(data, bands=(8, 4, 3)) < 0.5
    assert error_from(data, GREY, bands=(8,)) < 0.5
    assert error_from(data, PICTURE[..., [0, 1, 1]], bands=(8, 4)) < 0.5
    assert error_from(encoded(PICTURE[..., ::-1], "PNG"), bands=(3, 2, 1)) == 0
    infrared = np.dstack([PICTURE[..., 1:], GREY * 0, GREY])
    for image_format in ("PNG", "TIFF"):
        assert error_from(encoded(infrared, image_format), bands=(4, 1, 2)) == 0


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_a_file_without_a_chosen_band_is_refused(image_format):
    with pytest.raises(BrokenImageError, match="sample: the model needs band 8, and it has 3"):
        read(encoded(PICTURE, image_format), bands=(8, 4, 3))


def test_levels_are_measured_on_the_chosen_bands(tmp_path):
    stack = np.dstack([X, X, X, X, 1000 + 10 * X]).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="minisblack", planarconfig="contig")
    assert survey([tmp_path / "a.tif"]).levels == (0, 127)
    assert survey([tmp_path / "a.tif"], bands=(5,)).levels == (1000, 2270)


def test_bands_are_parsed():
    assert [parse_bands(text) for text in ("8,4,3", "2, 1", "12")] == [(8, 4, 3), (2, 1), (12,)]
    for text in ("", "0,1,2", "1,2,3,4", "red", "1,,2", "-1", "1.5", "1 2"):
        with pytest.raises(LookalikeError, match="one to three numbers from 1 up"):
            parse_bands(text)


def test_what_is_left_out_is_said_once_for_each_kind(monkeypatch, capsys):
    monkeypatch.setattr("embed.decode._noted", {})
    stack = tiff(np.tile(DEEP, 2), photometric="minisblack", planarconfig="contig")
    read(stack, bands=(6, 5, 4))
    read(encoded(np.dstack([PICTURE, GREY | 255]), "TIFF"))
    read(tiff(np.stack([GREY] * 3), imagej=True, metadata={"axes": "CYX"}))
    assert capsys.readouterr().err == ""
    for _ in range(2):
        read(stack)
        read(tiff(np.stack([GREY] * 5), imagej=True, metadata={"axes": "ZYX"}))
        read(encoded(PICTURE, "GIF", save_all=True, append_images=[Image.fromarray(GREY)]))
    bands, slices, frames = capsys.readouterr().err.splitlines()
    assert "sample has 6 bands" in bands
    assert "slices" in slices
    assert "frames" in frames
