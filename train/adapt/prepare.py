"""Preparing a run: decode the images, look at them, and make the choices that depend on them.

Everything that can be wrong with the input shows here, before the run is recorded.
"""

import time
from dataclasses import replace
from pathlib import Path

import torch

from embed.decode import Preprocessing, parse_bands, survey
from embed.evaluation.labels import find_labelled
from embed.images.files import find_and_tell
from embed.system.console import say
from embed.system.home import folder_of
from train.adapt.baseline import Baseline
from train.adapt.confusion import adaptation_for, confusion
from train.adapt.domain import Domain, survey_domain, with_domain
from train.adapt.features import MIN_IMAGES, Features, extract
from train.adapt.labels import Labels, read_labels
from train.adapt.origin import load_origin, with_origin
from train.adapt.selection.candidates import candidates_of
from train.adapt.validation import MAX_LABELLED, MIN_LABELLED, Validation
from train.adapt.whitening import fit_whitening, neighbours_of
from train.config.choices import with_hyperparameters, with_sizes, with_trained_part
from train.data.cache import ImageCache, check_enough, write_cache
from train.data.tokens import token_cache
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
_DECODING_FOR_TOKENS, _EXTRACTION_OF_TOKENS = 0.1, 0.35  # which are all that is trained on

_SAMPLE = 3000  # more images hardly change the whitening
_MAX_CACHED = 30_000  # images whose tokens are kept: 12 GB for DINOv2-S at 224 px
_IMAGES_PER_PROTOTYPE = 4


def prepare_run(
    name: str, images: Path, asked: Settings, distributed: Distributed, budget: Budget
) -> Run:
    command, asked = asked, with_origin(asked)
    bands = parse_bands(asked.bands)
    names = find_and_tell(images)
    labels = read_labels(Path(asked.labels), images, names) if asked.labels else {}
    paths = [*dict.fromkeys([*(images / name for name in names), *labels])]
    check_enough(len(paths))
    classes = find_labelled(Path(asked.eval)) if asked.eval else None
    found = survey(paths, bands=bands)
    settings = with_sizes(asked, found.side)
    encoder = _starting_encoder(settings, distributed)
    settings = with_trained_part(settings, encoder)
    encoder.split(settings)

    assert settings.cache_size is not None
    folder = folder_of("run", name) / "cache"
    preprocessing = Preprocessing(settings.cache_size, found.levels, bands=bands)
    share, limit = (
        (_DECODING_FOR_TOKENS, _MAX_CACHED) if settings.kept_patches else (_DECODING, None)
    )
    rows = write_cache(
        folder, paths, preprocessing, budget.deadline_from_start(share), limit, labels
    )
    cache = ImageCache(folder)

    settings, encoder, domain = _suit_domain(asked, settings, encoder, cache, distributed)
    probe, pace = _probe(encoder, cache, settings)
    suggested = domain.adaptation if settings.pretrained else 1.0
    if suggested is None:
        suggested = adaptation_for(confusion(probe.last(encoder.dim)))
    # A small size is there to buy steps, and without them it only costs detail.
    if suggested == 0 and asked.adaptation is None and _may_grow(asked, settings):
        settings, encoder = _at_full_size(settings, distributed)
        probe, pace = _probe(encoder, cache, settings)
    settings = with_hyperparameters(settings, encoder, len(cache), suggested, distributed)
    if settings.pretrained and asked.adaptation is None:
        _say_adaptation(settings)

    tokens = token_cache(folder, encoder, settings)
    share = _EXTRACTION if settings.adaptation else _EXTRACTION_ALONE
    count = max(_SAMPLE, _IMAGES_PER_PROTOTYPE * settings.max_clusters)
    if tokens:
        share, count = _EXTRACTION_OF_TOKENS, tokens.room()
    validation = None
    if classes:
        affordable = _VALIDATION * budget.seconds / (pace * len(candidates_of(settings)))
        limit = int(max(MIN_LABELLED, min(MAX_LABELLED, affordable)))
        validation = Validation.decode(classes, replace(preprocessing, size=encoder.size), limit)
        share *= 1 - _VALIDATION

    deadline = budget.deadline_from_now(share) - 2 * pace * len(probe.plain)
    features = extract(encoder, cache, settings, count, deadline, probe, tokens)
    if tokens and len(features.plain) < len(cache):
        say(f"there is time and room to learn from {len(features.plain):,} of the images")
    used = [labels[path] for path in rows[: len(features.plain)] if path in labels]
    if len(used) < len(labels):
        say(f"{len(used):,} of the {len(labels):,} labelled images are used")
    layer = fit_whitening(features, encoder.dim, settings.read_out or 0, domain.trust or 1)
    Baseline(
        weights={key: value.cpu() for key, value in encoder.state_dict().items()},
        features=features,
        neighbours=neighbours_of(Features(*map(layer, features))),
        seconds_per_image=pace,
        validation=validation,
        whitening=layer.state_dict() if settings.metric and settings.pretrained else {},
        trust=domain.trust,
        labels=Labels.split(used) if labels else None,
    ).save(folder)

    run = Run(name, images.resolve(), command, settings, found.levels)
    run.write()
    return run


def _starting_encoder(settings: Settings, distributed: Distributed) -> Encoder:
    torch.manual_seed(settings.seed)
    encoder = build_encoder(settings)
    if settings.from_model:
        load_origin(encoder, settings.from_model)
    return encoder.to_device(distributed, settings.bf16)


def _suit_domain(
    asked: Settings,
    settings: Settings,
    encoder: Encoder,
    cache: ImageCache,
    distributed: Distributed,
) -> tuple[Settings, Encoder, Domain]:
    if not settings.pretrained or settings.recipe == "paper":
        return settings, encoder, Domain(upright=True, foreignness=None, images=len(cache))
    domain = survey_domain(encoder, cache, settings)
    if _may_grow(asked, settings) and not domain.suits_a_small_size:
        settings, encoder = _at_full_size(settings, distributed)
        domain = survey_domain(encoder, cache, settings)
    settings = with_domain(settings, domain)
    encoder.split(settings)
    return settings, encoder, domain


def _may_grow(asked: Settings, settings: Settings) -> bool:
    return not asked.size and (settings.size or 0) < usual_size(settings.backbone)


def _at_full_size(settings: Settings, distributed: Distributed) -> tuple[Settings, Encoder]:
    settings = replace(settings, size=usual_size(settings.backbone))
    return settings, _starting_encoder(settings, distributed)


def _probe(encoder: Encoder, cache: ImageCache, settings: Settings) -> tuple[Features, float]:
    """The first few images' features, and the seconds that one pass of one image takes."""
    started, tokens = time.monotonic(), token_cache(cache.folder, encoder, settings)
    probe = extract(encoder, cache, settings, MIN_IMAGES, tokens=tokens)
    return probe, (time.monotonic() - started) / (2 * len(probe.plain))


def _say_adaptation(settings: Settings) -> None:
    if settings.adaptation == 0:
        say("these images would teach the backbone little, so it stays (--adaptation 1 trains it)")
    elif settings.adaptation != 1:
        say(f"the backbone will keep {settings.adaptation:.0%} of the change that training makes")
