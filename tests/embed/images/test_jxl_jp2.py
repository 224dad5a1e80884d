import numpy as np
import pytest
from imagecodecs import jpeg2k_encode, jpegxl_encode
from PIL import Image

from embed.errors import BrokenImageError
from embed.images.levels import Levels
from tests.pictures import DEEP, GREY, PICTURE, X, encoded, error_from, read

WRITERS = {
    "JXL": lambda samples, **options: jpegxl_encode(samples, effort=1, **options),
    "JXL in boxes": lambda samples, **options: jpegxl_encode(samples, usecontainer=True, **options),
    "JP2": lambda samples, **options: jpeg2k_encode(samples, **options),
    "J2K": lambda samples, **options: jpeg2k_encode(samples, codecformat="j2k", **options),
}
every_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@every_writer
@pytest.mark.parametrize("picture", [PICTURE, GREY], ids=["rgb", "grey"])
@pytest.mark.parametrize(("bits", "declared"), [(8, 8), (10, 10), (12, 12), (12, 16), (16, 16)])
def test_every_depth_matches_its_8_bit_twin(write, picture, bits, declared):
    samples = (picture / 255 * (2**bits - 1)).round().astype("u1" if bits == 8 else "u2")
    data = write(samples, bitspersample=declared)
    assert error_from(data, picture) < 1
    assert read(data)[1:] == (128, 96)


@every_writer
def test_alpha(write):
    alpha = np.where(X < 64, 0, 255).astype("u1")
    expected = np.where(alpha[..., None], PICTURE, 255).astype("u1")
    assert error_from(write(np.dstack([PICTURE, alpha])), expected) < 1


def test_more_bands():
    assert error_from(jpeg2k_encode(np.dstack([PICTURE, 40 + GREY // 2]))) == 0
    assert error_from(jpeg2k_encode(np.tile(DEEP, 2)), bands=(4, 5, 6)) < 1
    planes = np.moveaxis(np.tile(DEEP, 2), 2, 0).copy()
    assert error_from(jpegxl_encode(planes, planar=True, photometric="gray"), bands=(4, 5, 6)) < 1


@pytest.mark.parametrize("size", [(1025, 801), (1030, 779)])
def test_a_large_jpeg_2000_is_read_from_its_coarser_wavelets(size):
    large = Image.fromarray(PICTURE).resize(size)
    tiled = encoded(large, "JPEG2000", tile_size=(256, 256))
    assert error_from(tiled) < 2
    assert read(tiled)[1:] == size
    deep = jpeg2k_encode(np.asarray(large)[..., 0].astype("u2") * 4, bitspersample=15)
    assert error_from(deep, GREY // 2, levels=Levels(0, 2040)) < 2


@every_writer
def test_a_truncated_file_is_refused(write):
    data = write(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8))
    for end in (14, 60, len(data) // 2):
        with pytest.raises(BrokenImageError):
            read(data[:end])


# 6 × 4 pixels of one orange, which libjxl's cjxl wrote as BT.2020 with white at 203 nits.
@pytest.mark.parametrize(
    "codestream",
    [
        "ff0a1840013f0079f488c301000000200802010054004b188b154282040e5e20028035f9f588723d000000",
        "ff0a1840013f007906023d06000000800802010058004b188b15428a042f5e200280f97baa920a4301000000",
    ],
    ids=["PQ", "HLG"],
)
def test_hdr_jpeg_xl(codestream):
    data = bytes.fromhex(codestream)
    assert error_from(data, np.full((4, 6, 3), (200, 120, 40), "u1")) < 2
    assert read(data)[1:] == (6, 4)
