"""The losses, the optimiser and the schedules against plain versions of the papers' equations."""

from copy import deepcopy
from math import cos, pi

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from train.config.compose import compose
from train.distributed.context import Distributed
from train.engine.learner import Learner
from train.methods.swav import sinkhorn
from train.models.encoder import build_encoder
from train.optim.lars import LARS
from train.optim.schedules import Clock, lr_scale, target_decay

seeds = st.integers(0, 999)


def learner(method, **options):
    torch.manual_seed(0)
    small = {"backbone": "test_resnet", "size": 32, "hidden_dim": 16, "projection_dim": 8}
    settings = compose(recipe="paper", method=method, **small | options)
    return Learner(build_encoder(settings), settings, Distributed())


def plain_sinkhorn(scores, epsilon=0.05, iterations=3):
    q = np.exp(np.asarray(scores, np.float64).T / epsilon)
    prototypes, images = q.shape
    for _ in range(iterations):
        q = np.diag(1 / prototypes / q.sum(axis=1)) @ q
        q = q @ np.diag(1 / images / q.sum(axis=0))
    return (q * images).T


def plain_swav_loss(z, prototypes, queue=((), ())):
    terms = []
    for s in (0, 1):
        q = plain_sinkhorn(np.array([*z[s], *queue[s]]) @ prototypes.T)
        for t in set(range(len(z))) - {s}:
            for image, projection in enumerate(z[t]):
                p = np.exp(prototypes @ projection / 0.1)
                terms.append(-np.sum(q[image] * np.log(p / p.sum())))
    return np.mean(terms)


@given(seeds, st.integers(2, 30), st.integers(2, 30))
def test_sinkhorn(seed, images, prototypes):
    scores = torch.from_numpy(np.random.default_rng(seed).uniform(-1, 1, (images, prototypes)))
    np.testing.assert_allclose(sinkhorn(scores, 0.05, 3), plain_sinkhorn(scores), atol=1e-9)
    converged = sinkhorn(scores, 0.5, 200)
    np.testing.assert_allclose(converged.sum(dim=1), 1, atol=1e-9)
    np.testing.assert_allclose(converged.sum(dim=0), images / prototypes, atol=1e-6)
    extreme = scores.sign()
    sharpest = sinkhorn(extreme.float(), 0.025, 50)
    np.testing.assert_allclose(sharpest, plain_sinkhorn(extreme, 0.025, 50), atol=1e-3)


def test_swav_loss_with_multi_crop_and_its_queue():
    swav = learner("swav", prototypes=5, queue_length=8, queue_start_epoch=1).method
    prototypes, past = swav.head.prototypes.weight.detach().numpy(), []
    for step in range(5):
        views = [torch.rand(4, 3, side, side) for side in (32, 32, 14, 14, 14)]
        with torch.no_grad():
            features = [swav.encoder(torch.cat(group)) for group in (views[:2], views[2:])]
            z = F.normalize(swav.head.projector(torch.cat(features))).view(5, 4, 8).numpy()
        # It fills at steps 1 and 2, and from then on holds the two batches before.
        queue = np.concatenate(past[-2:], axis=1) if step >= 3 else ((), ())
        loss = swav(views, Clock(step, 100, 1)).loss.item()
        assert loss == pytest.approx(plain_swav_loss(z, prototypes, queue), rel=1e-4)
        past.append(z)


def test_prototypes_are_frozen_at_first_and_keep_unit_length():
    swav = learner("swav", prototypes=5, queue_length=0)
    weight = swav.method.head.prototypes.weight
    start = weight.detach().clone()
    for step in range(3):
        swav.step([torch.rand(4, 3, 32, 32) for _ in range(2)], Clock(step, 100, 2))
        assert torch.allclose(weight, start, atol=1e-6) == (step < 2)
        torch.testing.assert_close(weight.norm(dim=1), torch.ones(5))


def test_byol_loss_and_target():
    byol = learner("byol", learning_rate=50.0, warmup_epochs=0, tau=0.9)
    for step in range(3):
        v = [torch.rand(6, 3, 32, 32) for _ in range(2)]
        old = deepcopy(byol.method)
        loss = 0
        for a, b in (v, v[::-1]):
            q, z = old.predictor(old.projector(old.encoder(a))), old.target(b)
            loss += (F.normalize(q) - F.normalize(z)).square().sum(dim=1).mean().item()
        assert byol.step(v, Clock(step, 4, 1)).loss.item() == pytest.approx(loss, rel=1e-5)

        tau = 1 - (1 - 0.9) * (cos(pi * step / 4) + 1) / 2
        online = [*byol.method.encoder.parameters(), *byol.method.projector.parameters()]
        targets = zip(byol.method.target.parameters(), old.target.parameters(), strict=True)
        for theta, (xi, old_xi) in zip(online, targets, strict=True):
            assert xi.grad is None
            torch.testing.assert_close(xi, tau * old_xi + (1 - tau) * theta.detach())


@given(seeds, st.booleans())
def test_lars(seed, adapt):
    rng = np.random.default_rng(seed)
    weights = [rng.normal(size=(3, 4)), rng.normal(size=5), np.zeros(2)]
    velocities = [np.zeros_like(w) for w in weights]
    ours = [torch.tensor(w) for w in weights]
    optimizer = LARS([{"params": ours, "weight_decay": 0.1, "adapt": adapt}], lr=0.7)
    for _ in range(4):
        for w, v, tensor in zip(weights, velocities, ours, strict=True):
            g = rng.normal(size=w.shape)
            tensor.grad = torch.tensor(g)
            g = g + 0.1 * w
            if adapt and np.linalg.norm(w) > 0:
                g *= 0.001 * np.linalg.norm(w) / np.linalg.norm(g)
            v[:] = 0.9 * v + g
            w -= 0.7 * v
        optimizer.step()
    for w, tensor in zip(weights, ours, strict=True):
        np.testing.assert_allclose(tensor, w, rtol=1e-9)


@pytest.mark.parametrize(("method", "rate", "decay"), [("byol", 0.2, 1.5e-6), ("swav", 0.6, 1e-6)])
def test_the_rate_scales_with_the_batch_and_only_byol_spares_biases(method, rate, decay):
    for group in learner(method, batch_size=1024).optimizer.param_groups:
        assert group["peak_lr"] == pytest.approx(rate * 4)
        for parameter in group["params"]:
            spared = method == "byol" and parameter.dim() == 1
            assert (group["adapt"], group["weight_decay"]) == (not spared, 0 if spared else decay)


def test_the_rate_warms_up_and_then_follows_pytorchs_cosine():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=270, eta_min=0.001)
    expected = list(np.linspace(1 / 30, 1, 30))
    for _ in range(270):
        expected += cosine.get_last_lr()
        optimizer.step()
        cosine.step()
    assert [lr_scale(Clock(k, 300, 3), 10, 0.001) for k in range(300)] == pytest.approx(expected)
    assert lr_scale(Clock(4, 50, 1000), 10, 0) == 1  # a short run warms up for a tenth


def test_tau_rises_from_its_base_to_one():
    taus = [target_decay(Clock(k, 6, 1), 0.996) for k in (0, 2, 3, 6)]
    assert taus == pytest.approx([0.996, 0.997, 0.998, 1])
