"""How `format-1.tar.xz` was made. It only runs in a checkout of the release, commit dd7d42d."""

import os
import sys
import tarfile
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tifffile
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from index.collection import Collection
from tests.toy_model import noise, write_noise, write_toy_model
from train import run

archive, root = Path(sys.argv[1]).absolute(), Path("/tmp/format-1")
root.mkdir()
os.chdir(root)
os.environ["LOOKALIKE_HOME"] = "home"

write_toy_model("before", seed=1, prototypes=False)
write_toy_model()
for seed in range(20):
    write_noise(root / f"photos/{seed % 2}/{seed}.png", seed)
with Collection.create(model="before") as collection:
    collection.add(root / "photos")
    for seed in range(20):
        collection.upsert(f"photos/{seed % 2}/{seed}.png", metadata={"n": seed, "tags": ["é"]})
    collection.upsert("upload", noise(100), {"site": {"name": "A"}})
    collection.upsert("removed", noise(101))
    collection.delete(["removed"])
    collection.migrate("toy")

# The release misread the first two: it took infrared for alpha, and wrapped signed bytes round.
(root / "scans").mkdir()
rgb = np.asarray(Image.open(noise(200).file))
tifffile.imwrite("scans/infrared.tif", np.dstack([rgb, rgb[..., 0] // 2]), extrasamples=[2])
tifffile.imwrite("scans/signed.tif", (rgb[..., 0].astype(int) - 128).astype("i1"))
tifffile.imwrite("scans/plain.tif", rgb)
Image.fromarray(rgb).save("scans/plain.jpg")
write_noise(root / "scans/plain.png", 201)
with Collection.create("scans", "before") as collection:
    collection.add(root / "scans")
    collection.upsert("scans/signed.tif", metadata={"kind": "signed"})
    collection.upsert("upload", Path("scans/signed.tif"), {"kind": "upload"})

# Weights that repeat, and stay frozen, take no room in the archive.
state = timm.create_model("test_vit", img_size=32).state_dict()
period = 0.1 * torch.randn(251, generator=torch.manual_seed(0))
for tensor in state.values():
    tensor.copy_(period[torch.arange(tensor.numel()) % 251].view_as(tensor) + (tensor == 1))
save_file(state, "weights.safetensors")
options = "photos --backbone test_vit --weights weights.safetensors --size 32 --adaptation 0"
options += " --hidden-dim 8 --projection-dim 4 --batch-size 8 --epochs 2 --name"
for name in ("finished", "unfinished"):
    stop = patch("train.pretrain._conclude", side_effect=SystemExit)
    sys.argv = ["train", *options.split(), name]
    with suppress(SystemExit), stop if name == "unfinished" else nullcontext():
        run.main()


def anonymous(member):
    member.uname = member.gname = ""
    return None if "tfevents" in member.name else member  # whose names hold the machine's


with tarfile.open(archive, "w:xz", preset=9) as tar:
    for name in ("home", "photos", "scans"):
        tar.add(name, filter=anonymous)
