import io
import sys

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid

from embed.errors import BrokenImageError
from embed.images.files import find_images
from tests.pictures import DEEP, GREY, PICTURE, X, error_from, read

CT = {"RescaleSlope": 0.5, "RescaleIntercept": -1000, "WindowCenter": 40, "WindowWidth": 512}
STORED = (2 * (2 * GREY.astype(int) - 216 + 1000)).astype("u2")  # fills that window


def dataset(**tags):
    made = pydicom.Dataset()
    made.update(tags)
    return made


def dicom(samples, model="MONOCHROME2", syntax=None, encode=None, **tags):
    made = dataset(SOPClassUID=uid.SecondaryCaptureImageStorage, **tags)
    made.set_pixel_data(samples, model, 12 if samples.itemsize == 2 else 8)
    if encode:
        made.PixelData = pydicom.encaps.encapsulate([encode(samples)])
    made.file_meta.TransferSyntaxUID = syntax or uid.ExplicitVRLittleEndian
    made.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def test_the_window_is_applied_after_rescaling():
    assert error_from(dicom(STORED, **CT), GREY) < 1
    assert error_from(dicom(STORED, **CT | {"WindowCenter": [40, 900]}), GREY) < 1
    assert error_from(dicom(STORED, "MONOCHROME1", **CT), 255 - GREY) < 1


def test_without_a_window():
    assert error_from(dicom(DEEP[..., 0]), GREY) < 1
    assert error_from(dicom(DEEP[..., 0], "MONOCHROME1"), 255 - GREY) < 1
    assert error_from(dicom(GREY, "MONOCHROME1"), 255 - GREY) == 0
    assert error_from(dicom(PICTURE, "RGB")) == 0


def test_a_table_in_place_of_a_window():
    table = dataset(LUTDescriptor=[128, 0, 8])
    table.add_new("LUTData", "US", [255 - 2 * value for value in range(128)])
    assert error_from(dicom(X.astype("u2"), VOILUTSequence=[table]), 255 - GREY) == 0


def test_the_first_frame_of_an_enhanced_file():
    shared = dataset(
        PixelValueTransformationSequence=[dataset(RescaleSlope=0.5, RescaleIntercept=-1000)],
        FrameVOILUTSequence=[dataset(WindowCenter=40, WindowWidth=512)],
    )
    data = dicom(np.stack([STORED, 0 * STORED]), SharedFunctionalGroupsSequence=[shared])
    assert error_from(data, GREY) < 1


def twelve_bits(signed):
    return signed.view("u2") & 4095


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.ImplicitVRLittleEndian, None),
        (uid.DeflatedExplicitVRLittleEndian, None),
        (uid.JPEGLSLossless, lambda a: imagecodecs.jpegls_encode(twelve_bits(a))),
        (uid.JPEGLosslessSV1, lambda a: imagecodecs.jpeg8_encode(twelve_bits(a), lossless=True)),
        (uid.JPEG2000Lossless, lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k")),
    ],
)
def test_signed_samples_under_each_codec(syntax, encode):
    signed = 4 * GREY.astype("i2") - 512
    data = dicom(signed, syntax=syntax, encode=encode, WindowCenter=0, WindowWidth=1024)
    assert error_from(data, GREY) < 1


def test_it_is_found_without_a_suffix(tmp_path):
    (tmp_path / "IM0001").write_bytes(b"II*\0" + dicom(GREY)[4:])
    [path] = find_images(tmp_path)
    assert error_from(path.read_bytes(), GREY) == 0


def test_without_pydicom_the_extra_is_named(monkeypatch):
    data = dicom(GREY)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    monkeypatch.delitem(sys.modules, "embed.images.dicom", raising=False)
    with pytest.raises(BrokenImageError, match=r"sample: .*\[dicom\]"):
        read(data)
