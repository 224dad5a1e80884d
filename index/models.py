"""The models in the home: what each takes up, which collections need it, and removing the rest."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from embed.errors import LookalikeError
from embed.model import MANIFEST, Model, all_models, load_model, run_of
from embed.system.home import folder_of, names_of
from index.collection import exists
from index.local.store import Store
from index.metadata import Json
from index.milvus.uses import remembered_uses

# What Lookalike writes there. The first of each is what makes the folder a model, or a run.
_OF_A_MODEL = MANIFEST, "fp32.onnx", "fp16.onnx", "int8.onnx", "probe.npz"
_OF_A_RUN = "run.json", "checkpoint.pt", "result.pt", "report.html", "finished", ".lock"
_METRICS = "metrics/events.out.tfevents.*"


def list_models() -> Json:
    """The newest first. A collection also uses the model that it can roll back to."""
    users = _users()
    return {"models": [_described(model, users[model.fingerprint]) for model in all_models()]}


def remove_models(names: Iterable[str] = (), prune: bool = False) -> Json:
    """With `prune`, every unused one but the newest. A run goes with the last of its models."""
    users, models = _users(), all_models()
    chosen = [*map(load_model, dict.fromkeys([names] if isinstance(names, str) else names))]
    for model in chosen:
        if using := users[model.fingerprint]:
            raise LookalikeError(f"the collection {using[0]!r} needs the model {model.name!r}")
    if prune:
        unused = [model for model in models if not users[model.fingerprint]]
        chosen += [model for model in unused if model not in [*chosen, models[0]]]
    removed = [_described(model, []) for model in chosen]
    needed = {run_of(model) for model in models if model not in chosen}
    for model in chosen:
        if (run := run_of(model)) and run not in needed:
            _remove(folder_of("run", run), [*_OF_A_RUN, _METRICS])
        _remove(folder_of("model", model.name), _OF_A_MODEL)
    return {"removed": removed}


def _described(model: Model, collections: list[str]) -> Json:
    run = run_of(model)
    return {
        "name": model.name,
        "created": model.created,
        "bytes": _size(folder_of("model", model.name)),
        "run": run,
        "run_bytes": _size(folder_of("run", run)) if run else 0,
        "collections": collections,
    }


def _users() -> defaultdict[str, list[str]]:
    """The collections, by the fingerprints of the models that they need."""
    users = defaultdict(list)
    for name in filter(exists, names_of("collection")):
        with closing(Store(name)) as store, store.transaction():
            query = "SELECT fingerprint FROM spaces UNION SELECT fingerprint FROM previous"
            for (fingerprint,) in store.db.execute(query):
                users[fingerprint].append(name)
    for url, fingerprint in remembered_uses():
        with suppress(LookalikeError):  # a server that does not answer may still have it
            if not exists(url):
                continue
        users[fingerprint].append(url)
    return users


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _remove(folder: Path, patterns: Iterable[str]) -> None:
    """What else the user has put there stays, and so does whatever a link leads to."""
    if folder.is_symlink():
        folder.unlink()
        return
    for file in [file for pattern in patterns for file in folder.glob(pattern)]:
        file.unlink()
    for emptied in (folder / "metrics", folder):
        with suppress(OSError):
            emptied.rmdir()
