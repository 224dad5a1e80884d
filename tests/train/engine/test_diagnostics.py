from math import log

import pytest
import torch

from train.distributed.context import Distributed
from train.engine.budget import Budget
from train.engine.diagnostics import CollapsedError, Diagnostics, effective_rank, spread
from train.methods.base import StepOutput

SPREAD_OUT = torch.cat([torch.eye(8), -torch.eye(8)])
ONE_POINT = torch.ones(16, 8)


def watch(*outputs):
    health = Diagnostics(Distributed())
    for output in outputs:
        health.record(output)
        figures = health.check()
    return figures


def test_the_figures():
    assert (spread(SPREAD_OUT), spread(ONE_POINT)) == pytest.approx((1, 0))
    assert effective_rank(SPREAD_OUT) == pytest.approx(8)
    assert effective_rank(SPREAD_OUT * (torch.arange(8) < 3) + 5) == pytest.approx(3, abs=1e-3)
    scores = torch.eye(5)[[0, 3, 3, 4]]
    assert (
        watch(StepOutput(torch.tensor(1.0), SPREAD_OUT, SPREAD_OUT, scores))["prototypes_used"] == 3
    )


@pytest.mark.parametrize(
    ("output", "sign"),
    [
        (StepOutput(torch.tensor(0.1), ONE_POINT, SPREAD_OUT), "one point"),
        (StepOutput(torch.tensor(0.1), SPREAD_OUT, ONE_POINT), "one point"),
        (StepOutput(torch.tensor(log(8)), SPREAD_OUT, SPREAD_OUT, SPREAD_OUT), "ln K"),
    ],
)
def test_collapse_stops_a_run_only_if_it_lasts(output, sign):
    healthy = StepOutput(torch.tensor(1.0), SPREAD_OUT, SPREAD_OUT)
    watch(*[output] * 15, healthy, *[output] * 15)
    with pytest.raises(CollapsedError, match=f"{sign}.*--learning-rate"):
        watch(*[output] * 30)


def test_a_budget_is_filled_but_not_overrun(monkeypatch):
    now = 7.0  # spent on starting
    monkeypatch.setattr("time.monotonic", lambda: now)
    budget = Budget(minutes=2, started=0)
    budget.reserve(20)
    step, total = 0, 1000
    while step < total:
        step, now = step + 1, now + (3 if step else 30)
        total = int(budget.last_step(step, total))
    assert 97 < now <= 100
