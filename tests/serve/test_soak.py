"""Many callers at once. `SOAK_SECONDS=600 pytest -s tests/serve/test_soak.py` is the long form."""

import json
import os
import random
import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.commands import serving, wait_for
from tests.toy_model import noise, noise_embedding, write_toy_model

SECONDS, CALLERS = float(os.environ.get("SOAK_SECONDS", 6)), 64


def call(url, caller, deadline):
    """Each caller has ids of its own, and so knows what every answer must be."""
    rng, mine, done = random.Random(caller), {}, Counter()
    with httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False) as client:
        while time.monotonic() < deadline:
            image_id, seed = f"{caller}/{rng.randrange(30)}", rng.randrange(10**9)
            image = {"image": noise(seed).file.getvalue()}
            action = rng.choice(["upsert", "upsert", "delete", "search", "search", "bad"])
            if action == "upsert":
                fields = {"id": image_id, "metadata": json.dumps({"caller": caller})}
                assert client.post("/upsert", files=image, data=fields).json() == {"id": image_id}
                mine[image_id] = noise_embedding(seed)
            elif action == "delete":
                answer = client.post("/delete", json={"ids": [image_id]}).json()
                assert answer == {"deleted": mine.pop(image_id, None) is not None}
            elif action == "search":
                fields = {"k": 100, "filter": json.dumps({"caller": caller})}
                results = client.post("/search", files=image, data=fields).json()["results"]
                query = noise_embedding(seed)
                expected = {key: vector @ query for key, vector in mine.items()}
                assert {r["id"]: r["score"] for r in results} == pytest.approx(expected, abs=1e-5)
            else:
                broken = {"image": image["image"][: rng.randrange(150)]}
                assert (
                    client.post("/upsert", files=broken, data={"id": image_id}).status_code == 400
                )
            done[action] += 1
    return done


# Run by each of the service's processes. A leak of a few bytes a call would hide in its memory.
COUNTER = """
import gc, os, signal
def count(*_):
    gc.collect()
    os.write(2, b"objects: %d\\n" % len(gc.get_objects()))
signal.signal(signal.SIGUSR2, count)
"""


def objects_after(client, rounds):
    def counts():
        return re.findall(r"objects: (\d+)", client.log.read_text())

    image, before = {"image": noise(0).file.getvalue()}, len(counts())
    for _ in range(rounds):
        client.post("/upsert", files=image, data={"id": "first"}).raise_for_status()
        client.post("/search", json={"id": "first"}).raise_for_status()
    max(psutil.Process(client.process.pid).children(), key=lambda p: p.num_threads()).send_signal(
        signal.SIGUSR2
    )
    wait_for(lambda: len(counts()) > before, client.process)
    return int(counts()[-1])


def test_no_wrong_answer_and_flat_memory(home, tmp_path):
    write_toy_model(prototypes=False)
    (tmp_path / "sitecustomize.py").write_text(COUNTER)
    with serving(home, PYTHONPATH=str(tmp_path)) as client, ThreadPoolExecutor(CALLERS) as pool:
        client.post("/upsert", files={"image": noise(0).file.getvalue()}, data={"id": "first"})
        objects = [objects_after(client, rounds) for rounds in (100, 800)]
        deadline, megabytes = time.monotonic() + SECONDS, []
        futures = [pool.submit(call, client.base_url, n, deadline) for n in range(CALLERS)]
        for _ in range(10):
            time.sleep(SECONDS / 10)
            workers = psutil.Process(client.process.pid).children()
            megabytes.append(sum(worker.memory_info().rss for worker in workers) >> 20)
        done = sum((future.result() for future in futures), Counter())
    print(done, megabytes, objects)
    assert objects[1] - objects[0] < 800 / 2
    assert len(done) == 4
    assert megabytes[-1] < megabytes[4] + 20 + 300 / SECONDS  # a short run is still warming up
