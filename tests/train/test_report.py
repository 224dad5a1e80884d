"""Reports as a browser on a phone shows them."""

import re
from dataclasses import replace

import pytest
import torch
from playwright.sync_api import expect
from torch.utils.tensorboard import SummaryWriter

from embed.decode import Preprocessing
from embed.images.files import find_images
from train.adapt.selection import Result
from train.config.compose import compose
from train.data.cache import write_cache
from train.engine.run_folder import Run
from train.report import most_changed, spread_over, write_report

BEFORE, AFTER = torch.randn(2, 72, 8, generator=torch.manual_seed(0))
EVIDENCE = {"steady_before": 0.2, "steady_after": 0.5, "kept": 0.3}
RESULT = Result({}, {"bias": BEFORE}, BEFORE[:3], 9, "end", {}, BEFORE, AFTER, EVIDENCE)


@pytest.mark.parametrize(
    ("settings", "result", "verdict", "also"),
    [
        (
            {"method": "byol"},
            {"centres": None},
            "probably better.*50%.*20%.*no proof",
            "lookalike-index eval",
        ),
        ({}, {"evidence": EVIDENCE | {"steady_after": 0.1}}, "perhaps no better", "Should fall"),
        (
            {},
            {"scores": {"start": 70, "end": 80}, "scored": 900},
            "is better.*more than chance",
            "80.0",
        ),
        (
            {},
            {"scores": {"start": 70, "end": 72}, "scored": 90},
            "perhaps better.*could explain",
            "72.0",
        ),
        ({"adaptation": 0}, {"kept": "start"}, "probably better", "The backbone was frozen"),
        (
            {"adaptation": 0},
            {"kept": "start", "metric": None, "after": BEFORE},
            "the same as",
            "frozen",
        ),
    ],
)
def test_a_report_opens_with_its_verdict(browser, patterns, settings, result, verdict, also):
    chosen = compose(**{"adaptation": 1} | settings)
    run = Run("a" * 90, patterns, chosen, chosen, None)
    run.folder.mkdir(parents=True)
    write_cache(run.cache, find_images(patterns), Preprocessing(32))
    with SummaryWriter(run.folder / "metrics") as board:
        for step, loss in enumerate([4, 3.9, 3.8]):
            board.add_scalar("loss", loss, step)
    write_report(run, replace(RESULT, **result))
    with browser.new_page(viewport={"width": 360, "height": 700}) as page:
        page.goto(run.report.as_uri())
        expect(page.locator("h1 + p")).to_have_text(re.compile(verdict))
        expect(page.locator("body")).to_contain_text(also)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("polyline").evaluate("line => line.getBBox().height") < 3
        widths = page.get_by_alt_text("after").evaluate_all("all => all.map(image => image.width)")
        assert widths == ([] if "after" in result else [320] * 6)


def test_the_query_that_has_moved_is_shown_first():
    after = BEFORE.clone()
    after[17] = -BEFORE[17]
    assert most_changed(BEFORE, after)[0][0] == [17]


@pytest.mark.parametrize("count", [1, 5, 13, 23, 1000])
def test_a_sheet_ends_with_the_least_typical_member(count):
    shown = spread_over(count)
    assert (shown[0], shown[-1], len({*shown})) == (0, count - 1, min(count, 12))
