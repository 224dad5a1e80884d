"""Pictures that are alike but for a word, a number or a scratch: none is a copy of another."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator, default_rng
from PIL import Image, ImageDraw, ImageFont

_WORDS = ["bolt", "cable", "delivery", "filter", "gasket", "hinge", "labour", "pump", "valve"]


def document(rng: Generator, number: int) -> Image.Image:
    """An invoice. Every other one is a standing order, which differs in its number alone."""
    page = Image.new("RGB", (827, 1169), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(14)
    draw.text((70, 70), "INVOICE", "navy", ImageFont.load_default(40))
    draw.text((560, 140), f"No. {20_400 + number}", "black", font)
    items = rng if number % 2 else default_rng(0)
    for top in range(260, 860, 40):
        draw.line((70, top, 757, top), "grey")
        draw.text((80, top + 12), " ".join(items.choice(_WORDS, 3)), "black", font)
        draw.text((680, top + 12), f"{items.uniform(1, 999):.2f}", "black", font)
    return page


def screenshot(rng: Generator, number: int) -> Image.Image:
    """One window, in which the clock and one word of the list change."""
    screen = Image.new("RGB", (1280, 720), "#f4f5f7")
    draw, font = ImageDraw.Draw(screen), ImageFont.load_default(13)
    draw.rectangle((0, 0, 1280, 48), "#24407a")
    draw.rectangle((0, 48, 220, 720), "#dde1e8")
    draw.text((620, 140), f"Updated at {9 + number // 60}:{number % 60:02}", "#555555", font)
    words = default_rng(0).choice(_WORDS, (16, 6))
    words[rng.integers(12), rng.integers(6)] = rng.choice(_WORDS)
    for row, line in enumerate(words):
        draw.text((30, 80 + 30 * row), line[0].title(), "#24407a", font)
        draw.text((260, 180 + 30 * row), " ".join(line), "black", font)
    return screen


def product(rng: Generator, number: int) -> Image.Image:
    """One box, with consecutive serial numbers."""
    picture = _surface(512, level=200, grain=2)
    draw = ImageDraw.Draw(picture)
    draw.rounded_rectangle((90, 110, 420, 400), 24, "#b3342b")
    draw.ellipse((130, 150, 230, 250), "#303030")
    draw.rectangle((250, 330, 390, 365), "#eeeeee")
    draw.text((262, 338), f"SN {731_000 + number}", "#202020", ImageFont.load_default(16))
    return picture


def part(rng: Generator, number: int) -> Image.Image:
    """One washer, with a hairline scratch of its own."""
    picture = _surface(448, level=150, grain=5)
    draw = ImageDraw.Draw(picture, "RGBA")
    draw.ellipse((-100, -100, 548, 548), outline="#202020", width=130)
    draw.ellipse((184, 184, 264, 264), "#202020")
    angle, heading = rng.uniform(0, 2 * np.pi, 2)
    start = 224 + 224j + rng.uniform(80, 130) * np.exp(1j * angle)
    end = start + rng.uniform(15, 40) * np.exp(1j * heading)
    opacity = int(rng.integers(90, 180))
    draw.line((start.real, start.imag, end.real, end.imag), (255, 255, 255, opacity))
    return picture


def _surface(side: int, level: int, grain: float) -> Image.Image:
    levels = default_rng(0).normal(level, grain, (side, side)) + np.linspace(-15, 15, side)
    return Image.fromarray(levels.astype(np.uint8)).convert("RGB")


KINDS: dict[str, tuple[Callable[[Generator, int], Image.Image], str]] = {
    "documents": (document, "png"),
    "screenshots": (screenshot, "png"),
    "products": (product, "jpg"),
    "parts": (part, "jpg"),
}


def write_near_misses(kind: str, folder: Path, count: int, seed: int) -> list[Path]:
    (draw, suffix), rng = KINDS[kind], default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number}.{suffix}" for number in range(count)]
    for number, path in enumerate(paths):
        draw(rng, number).save(path, quality=90, compress_level=1)
    return paths
