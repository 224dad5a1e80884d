"""`python -m train.sample FOLDER`: draw a small set of woven patterns to try Lookalike on."""

from pathlib import Path

import numpy as np
from PIL import Image

from embed.system.console import command_line, run_command

_WEAVES = {
    "stripes": lambda u, v: np.sin(u),
    "checks": lambda u, v: np.sin(u) * np.sin(v) * 3,
    "dots": lambda u, v: np.cos(u) + np.cos(v) - 1,
    "rings": lambda u, v: np.sin(np.hypot(u, v)),
    "waves": lambda u, v: np.sin(u + 1.5 * np.sin(v)),
    "rays": lambda u, v: np.sin(9 * np.arctan2(u, v)),
}

app = command_line()


@app.command()
def write_sample(folder: Path, each: int = 40, side: int = 64, seed: int = 0) -> None:
    """Fill FOLDER with a subfolder for each pattern, in random colours, scales and angles."""
    rng = np.random.default_rng(seed)
    for name, weave in _WEAVES.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            y, x = np.mgrid[:side, :side] / side - rng.uniform(0.3, 0.7, (2, 1, 1))
            plane = (x + 1j * y) * rng.uniform(20, 40) * np.exp(2j * np.pi * rng.random())
            ink = (0.5 + 2 * weave(plane.real, plane.imag)).clip(0, 1)[..., None]  # type: ignore[no-untyped-call]
            dark, light = rng.uniform(0, 110, 3), rng.uniform(145, 255, 3)
            pixels = ink * dark + (1 - ink) * light + rng.normal(0, 6, (side, side, 3))
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.save(folder / name / f"{number:03}.png")


if __name__ == "__main__":
    run_command(app)
