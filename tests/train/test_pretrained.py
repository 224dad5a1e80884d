"""Real weights, from huggingface.co, learn from images that have no labels."""

import json

import numpy as np
from PIL import Image

from tests.commands import succeed


def write_photos(folder, each, seed):
    """Of eight objects, each framed and lit anew. No backbone has seen their like."""
    rng = np.random.default_rng(seed)
    for name, blots in enumerate(
        np.random.default_rng(9).integers(60, 200, (8, 4, 4, 3), np.uint8)
    ):
        (folder / str(name)).mkdir(parents=True)
        whole = Image.fromarray(blots).resize((64, 64))
        for number in range(each):
            box = *rng.uniform(0, 16, 2), *rng.uniform(48, 64, 2)
            pixels = np.asarray(whole.resize((32, 32), box=box)) * rng.uniform(0.7, 1.25)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{name}/{number}.png")


def test_adapting_a_pretrained_backbone_improves_retrieval_of_unseen_images(tmp_path):
    write_photos(pool := tmp_path / "pool", each=32, seed=0)
    write_photos(unseen := tmp_path / "unseen", each=30, seed=1)
    backbone, online = ("vit_small_patch14_dinov2.lvd142m", "--size", 42), {"HF_HUB_OFFLINE": "0"}
    succeed("train.export", "--stock", *backbone, "--name", "stock", **online)
    # Without the last layer, which is fitted in closed form, any gain is the backbone's own.
    succeed("train.run", pool, "--backbone", *backbone, "--no-metric", "--epochs", 4, **online)
    found = succeed("index", "eval", unseen, "--model", "stock", "--model", "pool", "--json")
    stock, adapted = (model["p_at_10"] for model in json.loads(found)["models"])
    assert 100 - adapted < (100 - stock) / 2
