"""Preparing a run: decode the images, look at them, and make the choices that depend on them.

Everything that can be wrong with the input shows here, before the run is recorded.
"""

import time
from dataclasses import replace
from math import inf
from pathlib import Path

import torch

from embed.decode import Preprocessing, parse_bands, survey
from embed.evaluation.labels import find_labelled
from embed.images.files import find_and_tell
from embed.system.console import say
from embed.system.home import folder_of
from train.adapt.baseline import Baseline
from train.adapt.confusion import PROBE_IMAGES, adaptation_for, confusion, size_matters
from train.adapt.features import Features, extract, nearest
from train.adapt.selection import candidates_of
from train.adapt.validation import MAX_LABELLED, MIN_LABELLED, Validation
from train.adapt.whitening import NEIGHBOURS, fit_whitening
from train.config.choices import with_hyperparameters, with_sizes
from train.data.cache import ImageCache, check_enough, write_cache
from train.distributed.context import Distributed
from train.engine.budget import Budget
from train.engine.run_folder import Run
from train.models.backbones import usual_size
from train.models.encoder import Encoder, build_encoder
from train.settings import Settings

# Shares of a time budget.
_DECODING, _VALIDATION = 0.25, 0.25
_EXTRACTION = 0.12  # twice, before the training and after it
_EXTRACTION_ALONE = 0.6  # once, if the backbone stays as it is

_SAMPLE = 3000  # more images hardly change the whitening
_IMAGES_PER_PROTOTYPE = 4


def prepare_run(
    name: str, images: Path, asked: Settings, distributed: Distributed, budget: Budget
) -> Run:
    bands = parse_bands(asked.bands)
    paths = [images / name for name in find_and_tell(images)]
    check_enough(len(paths))
    classes = find_labelled(Path(asked.eval)) if asked.eval else None
    found = survey(paths, bands=bands)
    settings = with_sizes(asked, found.side)
    encoder = _starting_encoder(settings, distributed)

    assert settings.cache_size is not None
    folder = folder_of("run", name) / "cache"
    preprocessing = Preprocessing(settings.cache_size, found.levels, bands=bands)
    write_cache(folder, paths, preprocessing, budget.deadline_from_start(_DECODING))
    cache = ImageCache(folder)

    probe, pace = _probe(encoder, cache, settings)
    full_size = usual_size(settings.backbone)
    if settings.pretrained and not asked.size and encoder.size < full_size:
        # A small size is there to buy steps, and without them it only costs detail.
        frozen = asked.adaptation is None and adaptation_for(confusion(probe)) == 0
        if frozen or len(probe.plain) == PROBE_IMAGES:
            adaptation = 0.0 if frozen else asked.adaptation
            larger = replace(settings, size=full_size, adaptation=adaptation)
            other = _starting_encoder(larger, distributed)
            deadline = inf if frozen else budget.deadline_from_now(_EXTRACTION)
            other_probe, other_pace = _probe(other, cache, larger, deadline)
            if frozen or size_matters(probe, other_probe):
                settings, encoder, probe, pace = larger, other, other_probe, other_pace
    confused = confusion(probe)
    suggested = adaptation_for(confused) if settings.pretrained else 1.0
    settings = with_hyperparameters(settings, encoder, len(cache), suggested, distributed)
    if settings.pretrained and asked.adaptation is None:
        _say_why(confused, settings)

    validation, share = None, _EXTRACTION if settings.adaptation else _EXTRACTION_ALONE
    if classes:
        affordable = _VALIDATION * budget.seconds / (pace * len(candidates_of(settings)))
        limit = int(max(MIN_LABELLED, min(MAX_LABELLED, affordable)))
        validation = Validation.decode(classes, replace(preprocessing, size=encoder.size), limit)
        share *= 1 - _VALIDATION

    count = max(_SAMPLE, _IMAGES_PER_PROTOTYPE * settings.max_clusters)
    deadline = budget.deadline_from_now(share) - 2 * pace * len(probe.plain)
    features = extract(encoder, cache, settings, count, deadline, known=probe)
    neighbours = nearest(fit_whitening(features)(features.plain), NEIGHBOURS)
    weights = {key: value.cpu() for key, value in encoder.state_dict().items()}
    Baseline(weights, features, neighbours, confused, pace, validation).save(folder)

    run = Run(name, images.resolve(), asked, settings, found.levels)
    run.write()
    return run


def _starting_encoder(settings: Settings, distributed: Distributed) -> Encoder:
    torch.manual_seed(settings.seed)
    return build_encoder(settings).to_device(distributed, settings.bf16)


def _probe(
    encoder: Encoder, cache: ImageCache, settings: Settings, deadline: float = inf
) -> tuple[Features, float]:
    """A first few images' features, and the seconds that one pass of one image takes.

    They are also the fewest that give sound whitening and clusters. So only a probe that merely
    compares sizes has a deadline, and it is not used if cut short.
    """
    started = time.monotonic()
    probe = extract(encoder, cache, settings, PROBE_IMAGES, deadline)
    return probe, (time.monotonic() - started) / (2 * len(probe.plain))


def _say_why(confused: float, settings: Settings) -> None:
    outcome = "it is trained"
    if settings.adaptation == 0:
        outcome = "only the layers after it are fitted (--adaptation 1 trains it all the same)"
    elif settings.adaptation != 1:
        outcome += f", and keeps {settings.adaptation:.0%} of the change"
    say(f"the backbone takes {confused:.1%} of views for another image, so {outcome}")
