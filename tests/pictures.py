"""One small picture, ways to write it, and how far from it a file is read."""

import io

import numpy as np
import pillow_heif
import tifffile
from PIL import Image

from embed.decode import Preprocessing, Upload, decode

SIZE = 32
Y, X = np.mgrid[:96, :128]
PICTURE = np.stack([X * 2, Y * 2.6, 255 * ((X < 50) & (Y < 30))], axis=-1).astype(np.uint8)
GREY = PICTURE[..., 0]
DEEP = (PICTURE / 255 * 4095).round().astype(np.uint16)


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


def read(data, levels=None, bands=None):
    return decode(Upload("sample", io.BytesIO(data)), Preprocessing(SIZE, levels, bands=bands))


def error_from(data, expected=PICTURE, **options):
    reference = Image.fromarray(expected).convert("RGB").resize((SIZE, SIZE))
    return np.abs(read(data, **options).pixels.astype(int) - np.asarray(reference)).mean()
