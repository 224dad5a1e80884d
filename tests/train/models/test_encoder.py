import pytest
import torch

from train.config.compose import compose
from train.distributed.context import Distributed
from train.engine.learner import Learner
from train.models.encoder import build_encoder
from train.optim.schedules import Clock


# The sizes that the BYOL and SwAV papers give, in millions of parameters.
@pytest.mark.parametrize(
    ("backbone", "width", "millions"),
    [
        ("resnet50", 1, 24),
        ("resnet50", 2, 94),
        ("resnet50", 4, 375),
        ("resnet101", 1, 43),
        ("resnet152", 1, 58),
        ("resnet200", 2, 250),
    ],
)
def test_resnets_have_the_papers_sizes(backbone, width, millions):
    with torch.device("meta"):
        encoder = build_encoder(compose(recipe="paper", backbone=backbone, width=width))
    assert round(sum(p.numel() for p in encoder.parameters()) / 1e6) == millions
    assert encoder.dim == 2048 * width


def test_the_small_stem_keeps_the_resolution():
    encoder = build_encoder(compose(recipe="paper", backbone="resnet18", small_stem=True, size=32))
    assert encoder.backbone.forward_features(torch.zeros(1, 3, 32, 32)).shape == (1, 512, 4, 4)


def test_a_third_of_dinov2_is_its_last_four_blocks():
    with torch.device("meta"):
        encoder = build_encoder(compose(size=100), load_weights=False)
    encoder.freeze_all_but(1 / 3)
    names = [name for name, p in encoder.backbone.named_parameters() if p.requires_grad]
    assert {name.split(".")[1] for name in names} == {"8", "9", "10", "11", "weight", "bias"}
    assert encoder.size == 98


def gradients(**options):
    torch.manual_seed(0)
    settings = compose(recipe="paper", size=64, prototypes=9, queue_length=0, **options)
    learner = Learner(build_encoder(settings), settings, Distributed())
    views = [torch.rand(4, 3, side, side) for side in (64, 64, 32)]
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        learner.method(views, Clock(0, 9, 9)).loss.backward()
    return [p.grad for p in learner.method.parameters()], len(kept)


@pytest.mark.parametrize("backbone", ["regnety_002", "test_vit"])
def test_recomputing_activations_keeps_fewer_and_changes_no_gradient(backbone):
    plain, all_kept = gradients(backbone=backbone)
    recomputed, kept = gradients(backbone=backbone, checkpoint_activations=True)
    assert kept < all_kept / 2
    torch.testing.assert_close(recomputed, plain)
