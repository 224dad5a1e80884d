"""Bulk embedding on Ray Data. Each actor loads the model once, and runs what a plain `add` runs."""

import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from embed.embedder import Device, Embedder
from embed.errors import BrokenImageError, LookalikeError, MissingExtraError, first_line
from embed.images.files import Report
from embed.model import Model
from embed.system.home import home
from index.ingest.embedding import AT_ONCE, Embedded, embed_files

_LOCAL = "local"
_MAX_CORES_AN_ACTOR = 4  # more would queue for the interpreter's lock


class Actor:
    def __init__(self, model: Model, device: Device) -> None:
        self._embedder = Embedder(model, device)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        broken: list[BrokenImageError] = []
        paths = [Path(os.fsdecode(path)) for path in batch["path"]]
        parts = list(embed_files(self._embedder, paths, broken.append))
        return {"outcome": np.array([pickle.dumps((parts, broken))], object)}


def embed_on_ray(
    address: str, device: Device, embedder: Embedder, paths: Iterable[Path], report: Report
) -> Iterator[Embedded]:
    """Every node must see the files and the model under the same paths."""
    given = {path.absolute(): path for path in paths}
    with _cluster(address) as ray:
        resources = ray.cluster_resources()
        gpus, cpus = int(resources.get("GPU", 0)) * (device != "cpu"), int(resources["CPU"])
        smallest = min(filter(None, (node["Resources"].get("CPU") for node in ray.nodes())))
        cores = int(min(_MAX_CORES_AN_ACTOR, max(1, smallest // 2), max(1, cpus // (gpus or 1))))
        tasks = -(-len(given) // AT_ONCE)
        files = [{"path": os.fsencode(path)} for path in given]
        environment = {"LOOKALIKE_HOME": str(home()), "LOOKALIKE_CORES": str(cores)}
        outcomes = ray.data.from_items(files, override_num_blocks=tasks).map_batches(
            Actor,
            fn_constructor_args=(embedder.model, "cuda" if gpus else device),
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(size=min(tasks, gpus or cpus // cores)),
            num_cpus=cores,
            num_gpus=min(gpus, 1),
            runtime_env={"env_vars": environment},
        )
        try:
            for row in outcomes.iter_rows():
                parts, broken = pickle.loads(row["outcome"])
                for error in broken:
                    report(error)
                for images, outputs in parts:
                    yield Embedded(
                        [(given[path], digest, phash) for path, digest, phash in images], outputs
                    )
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise LookalikeError(f"Ray's workers have failed: {cause}") from error


@contextmanager
def _cluster(address: str) -> Iterator[Any]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == _LOCAL:  # despite its name, this keeps a cluster on loopback on Linux too
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray
        import ray.data
        from ray._private.node import Node
    except ImportError as error:
        raise MissingExtraError("ray") from error

    # Even with the dashboard and usage reports off, that server asks cloud metadata addresses.
    start_api_server = Node.start_api_server
    if address == _LOCAL:
        Node.start_api_server = lambda *_, **__: None
    try:
        ray.init(address, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise LookalikeError(f"cannot reach Ray at {address}: {first_line(error)}") from error
    finally:
        Node.start_api_server = start_api_server
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    try:
        yield ray
    finally:
        ray.shutdown()
