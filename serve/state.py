"""What a worker serves. It may start before there is a model or a collection, and follows them."""

import os
import threading
from typing import cast

from embed.embedder import Device, Embedder
from embed.home import folder_of
from embed.model import load_model
from index.collection import Collection, Json, exists, model_info
from index.store import DATABASE


class State:
    def __init__(self) -> None:
        self._name = os.environ.get("LOOKALIKE_COLLECTION") or "default"
        self._device = cast(Device, os.environ.get("LOOKALIKE_DEVICE") or "auto")
        self._lock = threading.Lock()
        self._opened: tuple[int, Collection] | None = None
        self._newest: Embedder | None = None

    def collection(self) -> Collection:
        database = folder_of("collection", self._name) / DATABASE
        # A collection that was deleted and made again is another file under the same name.
        inode = database.stat().st_ino if database.exists() else 0
        with self._lock:
            if self._opened is None or self._opened[0] != inode:
                self._opened, self._newest = (inode, Collection(self._name, self._device)), None
            return self._opened[1]

    def embedder(self) -> Embedder:
        """The collection's model or, until there is a collection, the newest."""
        if exists(self._name):
            return self.collection().embedder
        model = load_model()
        with self._lock:
            if self._newest is None or self._newest.model != model:
                self._newest = Embedder(model, self._device)
            return self._newest

    def info(self) -> Json:
        return self.collection().info() if exists(self._name) else model_info(self.embedder())
