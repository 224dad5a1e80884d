"""A process that changes a collection until it is killed, and says what is acknowledged."""

import json
import random
import sys
from pathlib import Path

from index.collection import Collection
from index.local.ann import snapshot
from index.local.maintenance import maintenance_lock
from index.local.store import Store
from tests.toy_model import noise, write_noise

SMALL = 40


def main(task, seed, folder):
    snapshot.EXACT_UP_TO = SMALL
    rng, collection, store = random.Random(seed), Collection(), Store("default")

    def change(changes, action, *arguments):
        print(json.dumps(changes), flush=True)
        action(*arguments)
        print("null", flush=True)

    while True:
        image_id, image = str(rng.randrange(150)), rng.randrange(10**9)
        change({image_id: image}, collection.upsert, image_id, noise(image), {"image": image})
        if rng.random() < 0.2:
            change({image_id: None}, collection.delete, [image_id])
        if task == "add":
            new = Path(folder, str(image))
            files = {f"{new.name}/{n}.png": n for n in range(image, image + 12)}
            for name, n in files.items():
                write_noise(new.parent / name, n)
            change(files, collection.add, new)
        elif task == "migrate":
            collection.migrate("other" if collection.model.name == "toy" else "toy")
        elif task == "rebuild":
            with maintenance_lock(store):
                snapshot.rebuild(store, store.version().live)


if __name__ == "__main__":
    main(*sys.argv[1:])
