"""A model that looks at other bands of the same files."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

from embed.decode import survey
from embed.images.files import find_images
from embed.images.raster import Bands
from embed.model import Model, all_models
from embed.system.atomic import atomically
from embed.system.home import folder_of, unused_name


def with_bands(model: Model, bands: Bands, images: Path) -> Model:
    """The model if it has these bands, else a copy with them and with levels from `images`."""
    if model.preprocessing.bands == bands:
        return model
    for copy in all_models():
        if (
            copy.provenance.get("copy_of") == model.fingerprint
            and copy.preprocessing.bands == bands
        ):
            return copy
    levels = survey(find_images(images, report=lambda _: None), bands=bands).levels
    fingerprint = hashlib.sha256(f"{model.fingerprint} {bands} {levels}".encode()).hexdigest()[:32]
    copy = replace(
        model,  # whose date stays, so that the copy does not become the newest model
        name=unused_name(f"{model.name}-bands-{'-'.join(map(str, bands))}", "run", "model"),
        fingerprint=fingerprint,
        preprocessing=replace(model.preprocessing, bands=bands, levels=levels),
        provenance=model.provenance | {"copy_of": model.fingerprint},
    )
    with atomically(folder_of("model", copy.name)) as folder:
        shutil.copytree(folder_of("model", model.name), folder)
        copy.write_manifest(folder)
    return copy
