import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from embed.decode import Preprocessing, Upload, decode, decode_all, survey
from embed.errors import BrokenImageError

SIZE = 32
Y, X = np.mgrid[:96, :128]
PICTURE = np.stack([X * 2, Y * 2.6, 255 * ((X < 50) & (Y < 30))], axis=-1).astype(np.uint8)


def encoded(image, image_format, **options):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    file = io.BytesIO()
    if image_format == "HEIF":
        pillow_heif.register_heif_opener()
    image.save(file, image_format, **options)
    return file.getvalue()


def tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


def read(data, levels=None):
    return decode(Upload("sample", io.BytesIO(data)), Preprocessing(SIZE, levels))


def error_from(data, expected=PICTURE, levels=None):
    reference = Image.fromarray(expected).convert("RGB").resize((SIZE, SIZE))
    return np.abs(read(data, levels).pixels.astype(int) - np.asarray(reference)).mean()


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
