import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from embed.errors import BrokenImageError
from embed.images.picture import Picture
from tests.pictures import DEEP, PICTURE, X, encoded, error_from, read

NOISE = np.random.default_rng(0).integers(0, 256, (280, 300, 3), np.uint8)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def chunk(kind, content, damage=0):
    checksum = zlib.crc32(kind + content) ^ damage
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)


def png_with(extra, samples=PICTURE, place=33):
    data = imagecodecs.png_encode(samples)
    return data[:place] + extra + data[place:]


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("damage", [b"????", b"MM\0*\xff\xff"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_malformed_exif_does_no_harm(image_format, damage):
    exif = Image.Exif()
    exif[0x010F] = "maker"
    data = encoded(PICTURE, image_format, exif=exif.tobytes())
    start = data.index(b"MM\0*")
    assert error_from(data[:start] + damage + data[start + len(damage) :]) < 4


@pytest.mark.parametrize(
    "extra",
    [
        chunk(b"iCCP", b"name\0\0" + zlib.compress(SRGB), damage=1),
        chunk(b"iCCP", b"name\0\7"),
        chunk(b"zTXt", b"history\0\0" + zlib.compress(bytes(9_000_000))),
        chunk(b"tEXt", b"exif\0not bytes"),
        chunk(b"eXIf", b"MM\0*\0\0"),
        chunk(b"pHYs", b"\0") + chunk(b"prVt", b"?", damage=1),
    ],
    ids=["checksum", "codec", "large", "EXIF as text", "short EXIF", "two"],
)
@pytest.mark.parametrize("place", [33, -12], ids=["before", "after"])
@pytest.mark.parametrize("samples", [PICTURE, DEEP], ids=["8 bits", "16 bits"])
def test_a_bad_side_chunk_does_no_harm(extra, place, samples):
    assert error_from(png_with(extra, samples, place)) < 0.5


def test_sound_chunks_count_beside_a_bad_one():
    swapped = SRGB.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    profile = chunk(b"iCCP", b"name\0\0" + zlib.compress(swapped + bytes(1_500_000)))
    exif = Image.Exif()
    exif[0x0112] = 3
    data = png_with(chunk(b"tIME", b"", damage=1) + profile, PICTURE[::-1, ::-1, ::-1].copy())
    assert error_from(data[:-12] + chunk(b"eXIf", exif.tobytes()[6:]) + data[-12:]) < 1


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("restarts", [0, 3])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(progressive, restarts):
    data = encoded(NOISE, "JPEG", progressive=progressive, restart_marker_rows=restarts)
    for whole in (data[:-2], data[:-1], data + b"a trailer"):
        assert np.array_equal(read(whole).pixels, read(data).pixels)
    markers = [at for at in range(700, len(data) - 2) if data[at] == 0xFF and data[at + 1]]
    for end in (len(data) // 3, len(data) - 40, *markers[-8:], data.rindex(b"\xff\xda")):
        with pytest.raises(BrokenImageError):
            read(data[:end])


def hdr_signal(transfer, picture=PICTURE, gain=1):
    """The picture in BT.2020 with white at 203 nits, by the encoding side of BT.2100."""
    shown = picture / 255
    light = np.where(shown < 0.04045, shown / 12.92, ((shown + 0.055) / 1.055) ** 2.4)
    wide = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
    nits = light @ wide.T * 203 * gain
    if transfer == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    luminance = (nits @ [0.2627, 0.678, 0.0593])[..., None].clip(1e-9) / 1000
    scene = nits / 1000 * luminance ** (1 / 1.2 - 1)
    upper = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def hdr_png(signal, transfer):
    return png_with(chunk(b"cICP", bytes([9, transfer, 0, 1])), (signal * 65535).astype("u2"))


def hdr_avif(signal, transfer):
    tags = {"primaries": 9, "transfer": transfer, "matrix": 9}
    return imagecodecs.avif_encode((signal * 1023).astype("u2"), 95, bitspersample=10, **tags)


def hdr_heic(signal, transfer):
    heif = pillow_heif.from_bytes("RGB;16", (128, 96), (signal * 65535).astype("<u2").tobytes())
    tags = {"color_primaries": 9, "transfer_characteristics": transfer, "matrix_coefficients": 9}
    heif.save(file := io.BytesIO(), quality=90, full_range_flag=1, **tags)
    return file.getvalue()


@pytest.mark.parametrize("write", [hdr_png, hdr_avif, hdr_heic])
@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_is_shown_as_its_ordinary_twin(write, transfer):
    assert error_from(write(hdr_signal(transfer), transfer)) < 4


def test_hdr_heic_is_rounded_to_8_bits_without_bias():
    muted = PICTURE // 4 + 80
    assert error_from(hdr_heic(hdr_signal(16, muted), 16), muted) < 1.2


def test_hdr_highlights_keep_their_detail_and_shadows_their_tone():
    ramp = np.dstack([2 * X] * 3)
    row = read(hdr_png(hdr_signal(16, ramp, gain=5), 16)).pixels[0, :, 1].astype(int)
    assert (np.diff(row[::3]) > 0).all()
    shadow = ((51 / 255 + 0.055) / 1.055) ** 2.4
    assert row[6] == pytest.approx(255 * (1.055 * (5 * shadow) ** (1 / 2.4) - 0.055), abs=3)


@pytest.mark.parametrize("image_format", ["AVIF", "HEIF"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_the_lean_way_for_large_pictures_gives_the_same_pixels(image_format, mode, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.fromarray(np.dstack([PICTURE, 255 * (X > 20)]).astype("u1")[:, :126])
    data = encoded(image.convert(mode), image_format, exif=exif.tobytes())
    usual = read(data)
    excesses = iter(["too large"])
    monkeypatch.setattr(Picture, "excess", property(lambda _: next(excesses, None)))
    lean = read(data)
    assert np.array_equal(lean.pixels, usual.pixels)
    assert lean[1:] == usual[1:]
