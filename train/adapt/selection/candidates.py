"""The weights that a run could keep, with their features and whitenings, each made once."""

from torch import Tensor, nn

from train.adapt.baseline import Baseline
from train.adapt.features import Features, extract, extract_from_tokens
from train.adapt.whitening import fit_whitening
from train.data.cache import ImageCache
from train.data.tokens import token_cache
from train.engine.diagnostics import COLLAPSED_SPREAD, CollapsedError, DivergedError, spread
from train.engine.loop import MILESTONES
from train.engine.run_folder import Run, load_tensors
from train.models.encoder import Encoder
from train.settings import Settings

Weights = dict[str, Tensor]

START, END, AVERAGE = "start", "end", "end, averaged with the start"


def candidates_of(settings: Settings) -> list[str]:
    """The checkpoints that --eval chooses between."""
    if not settings.adaptation:
        return [START]
    return [START, *MILESTONES, END, *([AVERAGE] if settings.pretrained else [])]


class Candidates:
    def __init__(self, run: Run, encoder: Encoder, end: Weights) -> None:
        self.run, self.encoder, self.baseline = run, encoder, Baseline.load(run.cache)
        self.weights = _checkpoints(run, self.baseline, end)
        self._features = {START: self.baseline.features}
        self._whitenings: dict[tuple[str, float], nn.Linear] = {}

    def features(self, name: str) -> Features:
        if name not in self._features:
            count = len(self.baseline.features.plain)
            self._features[name] = self.extract(self.weights[name], count)
        return _checked(self._features[name])

    def extract(self, weights: Weights, count: int) -> Features:
        """Of the first `count` images."""
        cache, settings = self.run.cache, self.run.settings
        self.encoder.load_state_dict(weights)
        if tokens := token_cache(cache, self.encoder, settings):
            return extract_from_tokens(self.encoder, tokens, count)
        return extract(self.encoder, ImageCache(cache), settings, count)

    def whitening(self, name: str, read_out: float | None = None) -> nn.Linear | None:
        if not self.run.settings.metric:
            return None
        weight = (self.run.settings.read_out or 0) if read_out is None else read_out
        if (name, weight) not in self._whitenings:
            features, dim, trust = self.features(name), self.encoder.dim, self.baseline.trust
            self._whitenings[name, weight] = fit_whitening(features, dim, weight, trust)
        return self._whitenings[name, weight]

    def embeddings(self, name: str, layer: nn.Linear | None) -> Features:
        features = self.features(name)
        return Features(*map(layer, features)) if layer else features.last(self.encoder.dim)


def blended(start: Weights, end: Weights, share: float) -> Weights:
    return {
        key: start[key].lerp(value, share) if value.is_floating_point() else value
        for key, value in end.items()
    }


def _checkpoints(run: Run, baseline: Baseline, end: Weights) -> dict[str, Weights]:
    share = run.settings.adaptation
    if not share:
        return {START: baseline.weights}
    files = {name: run.cache / f"{name}.pt" for name in MILESTONES}
    found = {name: load_tensors(file) for name, file in files.items() if file.exists()}
    found = {START: baseline.weights, **found, END: end}
    if share < 1 or run.settings.pretrained:
        found[AVERAGE] = blended(baseline.weights, end, share if share < 1 else 0.5)
    return found


def _checked(features: Features) -> Features:
    """Before the whitening, whose centring would blow a collapsed model's noise up."""
    if not features.plain.isfinite().all():
        raise DivergedError("the model's output")
    if spread(features.plain) < COLLAPSED_SPREAD:
        raise CollapsedError("it maps all images to one point, so it is not exported")
    return features
