"""Real weights, from huggingface.co, learn from images that have no labels."""

import json

from tests.commands import succeed
from train.sample import write_sample


def test_adapting_a_pretrained_backbone_improves_retrieval_of_unseen_images(tmp_path):
    write_sample(pool := tmp_path / "pool", each=64, side=32)
    write_sample(unseen := tmp_path / "unseen", each=30, side=32, seed=1)
    backbone, online = ("resnet18.a1_in1k", "--size", 32), {"HF_HUB_OFFLINE": "0"}
    succeed("train.export", "--stock", *backbone, "--name", "stock", **online)
    # Without the last layer that is fitted in closed form, any gain is the backbone's own.
    options = "--no-metric", "--ignore-rotation", "--ignore-colour", "--epochs", 12
    succeed("train.run", pool, "--backbone", *backbone, *options, **online)
    found = succeed("index", "eval", unseen, "--model", "stock", "--model", "pool", "--json")
    stock, adapted = (model["p_at_10"] for model in json.loads(found)["models"])
    assert adapted > stock + 5, (stock, adapted)
