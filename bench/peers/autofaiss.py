"""Build autofaiss's index with its defaults, tune it down to a recall, and time single queries."""

import json
import logging
import sys
import time

import faiss
import numpy as np
from autofaiss import build_index

with np.load(sys.argv[1]) as arrays:
    vectors, queries, truth = arrays["vectors"], arrays["queries"], arrays["truth"]

started = time.perf_counter()
index, facts = build_index(vectors, save_on_disk=False, verbose=logging.ERROR)
build_seconds = time.perf_counter() - started


def recall_at(effort: int) -> float:
    knob = "efSearch" if facts["index_key"].startswith("HNSW") else "nprobe"
    faiss.ParameterSpace().set_index_parameter(index, knob, effort)
    found = index.search(queries, 10)[1]
    return float((found[:, :, None] == truth[:, None]).any(axis=2).mean())


least, most = 1, 2048
while least < most:
    middle = (least + most) // 2
    least, most = (least, middle) if recall_at(middle) >= float(sys.argv[2]) else (middle + 1, most)
recall, rates = recall_at(least), []
faiss.omp_set_num_threads(1)
for _ in range(5):
    started = time.perf_counter()
    for query in queries:
        index.search(query[None], 10)
    rates.append(len(queries) / (time.perf_counter() - started))

figures = {"seconds": build_seconds, "bytes": facts["size in bytes"], "rate": np.median(rates)}
print(json.dumps({"kind": f"{facts['index_key']} at {least}", "recall": recall, **figures}))
