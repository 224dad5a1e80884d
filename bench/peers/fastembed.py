"""fastembed on a folder that holds our weights as `model.onnx`: images/s at its best batch size."""

import json
import sys
import time
from pathlib import Path

from fastembed import ImageEmbedding

folder = Path(sys.argv[1])
preprocessing = {
    "image_processor_type": "ConvNextFeatureExtractor",
    "size": {"shortest_edge": 224},
    "crop_pct": 0.875,
    "resample": 3,
    "do_normalize": True,
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}
(folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
model = ImageEmbedding("Qdrant/resnet50-onnx", specific_model_path=str(folder))
paths, rates = sorted(Path(sys.argv[2]).iterdir()), []
list(model.embed(paths[:4]))
for batch_size in (1, 16):
    started = time.perf_counter()
    list(model.embed(paths, batch_size))
    rates.append(len(paths) / (time.perf_counter() - started))
print(max(rates))
