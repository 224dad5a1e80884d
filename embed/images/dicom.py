"""DICOM, as a viewer opens it: the first frame, rescaled and in the file's own window."""

import logging
import warnings
from dataclasses import replace
from typing import IO, Any

import imagecodecs
import numpy as np

from embed.errors import MissingExtraError
from embed.images.levels import Levels, Samples
from embed.images.picture import Picture, file_size
from embed.images.raster import EIGHT_BITS, Raster

try:
    import pydicom
    from pydicom import encaps, pixels, uid
except ImportError as error:
    raise MissingExtraError("dicom") from error

# Its remarks on nonconforming tags do not name the file.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").setLevel(logging.CRITICAL)

# pydicom would need more packages to read all of these.
_JPEG = uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1
_CODECS: dict[str, Any] = {
    **dict.fromkeys(_JPEG, imagecodecs.jpeg_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, imagecodecs.jpeg2k_decode),
}


def read_dicom(file: IO[bytes]) -> Picture:
    file.seek(0)
    tags = pydicom.dcmread(file, stop_before_pixels=True)
    if "Rows" not in tags:
        raise ValueError("it is a DICOM file without a picture")
    syntax, pixel_data = tags.file_meta.TransferSyntaxUID, file.tell() + 12  # past its tag
    frames, bands = int(tags.get("NumberOfFrames") or 1), tags.get("SamplesPerPixel", 1)
    # Enhanced files keep the rescaling and the window in groups.
    for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in tags.get(name, [])[:1]:
            for part in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for item in group.get(part, [])[:1]:
                    tags.update(item)

    def load() -> Raster:
        if syntax not in _CODECS:
            file.seek(0)
            source: Any = pydicom.dcmread(file) if syntax.is_deflated else file
            return _interpret(tags, pixels.pixel_array(source, index=0))
        file.seek(pixel_data)
        samples = _CODECS[syntax](encaps.get_frame(file, 0, number_of_frames=frames))
        if tags.PixelRepresentation:  # JPEG knows no sign
            spare = 8 * samples.itemsize - tags.BitsStored
            samples = (samples << spare).view(f"i{samples.itemsize}") >> spare
        return _interpret(tags, samples)

    size = tags.Rows * tags.Columns * bands * -(-tags.BitsAllocated // 8)
    copies = 2 * frames if syntax.is_deflated else 4 if syntax.is_compressed else 2
    # pydicom turns YBR into RGB by way of floats.
    peak = size * (copies + 9 * tags.PhotometricInterpretation.startswith("YBR"))
    return Picture(
        (tags.Columns, tags.Rows),
        bands,
        size,
        peak + syntax.is_compressed * file_size(file) / frames,
        load,
        deep=True,
        profile=tags.get("ICCProfile"),
        left_out="frames" if frames > 1 else None,
    )


def _interpret(tags: Any, samples: Samples) -> Raster:
    raster = Raster.of(samples, no_data=tags.get("PixelPaddingValue"))
    if tags.PhotometricInterpretation == "PALETTE COLOR":

        def colours(indices: Samples) -> Samples:
            rgb = pixels.apply_color_lut(indices[..., 0], tags)[..., :3]
            return np.asarray(rgb >> 8 * (rgb.itemsize - 1), np.uint8)

        return replace(raster, levels=EIGHT_BITS, lookup=colours)
    if raster.count > 1:
        return raster

    def rescaled(stored: Samples) -> Samples:
        values = pixels.apply_modality_lut(stored, tags)
        return pixels.apply_voi(values.astype(int), tags) if has_table else values

    has_table = bool(tags.get("VOILUTSequence"))
    levels = None
    if has_table:
        levels = Levels(0, 2 ** tags.VOILUTSequence[0].LUTDescriptor[2] - 1)
    elif tags.get("WindowWidth") and tags.get("WindowCenter") is not None:
        centre, width = float(np.ravel(tags.WindowCenter)[0]), float(np.ravel(tags.WindowWidth)[0])
        levels = Levels(centre - width / 2, centre + width / 2 - (width > 2))
    elif samples.itemsize == 1:
        ends = np.array([0, 2**tags.BitsStored - 1]) - 128 * (samples.dtype.kind == "i")
        levels = Levels(*sorted(map(float, rescaled(ends))))
    if tags.PhotometricInterpretation != "MONOCHROME1":
        return replace(raster, levels=levels, lookup=rescaled)
    white = sum(levels or map(float, rescaled(np.array([0, 2**tags.BitsStored - 1]))))
    return replace(raster, levels=levels, lookup=lambda stored: white - rescaled(stored))
