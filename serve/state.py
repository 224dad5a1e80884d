"""What a worker serves. It may start before there is a model or a collection, and follows them."""

import os
import threading
from typing import cast

import numpy as np

from embed.embedder import Device, Embedder
from embed.home import folder_of
from embed.model import load_model
from index.collection import Collection, model_info
from index.metadata import Json
from index.store import DATABASE, exists


class State:
    def __init__(self) -> None:
        self._name = os.environ.get("LOOKALIKE_COLLECTION") or "default"
        self._device = cast(Device, os.environ.get("LOOKALIKE_DEVICE") or "auto")
        self._database = folder_of("collection", self._name) / DATABASE
        self._lock = threading.Lock()
        self._opened: tuple[int, Collection] | None = None
        self._newest: Embedder | None = None
        self._warm: Embedder | None = None

    def collection(self, create: bool = False) -> Collection:
        with self._lock:
            # A collection that was deleted and made again is another file under the same name.
            if self._opened is None or self._opened[0] != self._inode():
                opener = Collection.create if create else Collection
                collection = opener(self._name, device=self._device)
                self._opened, self._newest = (self._inode(), collection), None
            return self._opened[1]

    def embedder(self) -> Embedder:
        """The collection's model or, until there is a collection, the newest."""
        if self._inode():
            return self.collection().embedder
        model = load_model()
        with self._lock:
            if self._newest is None or self._newest.model != model:
                self._newest = Embedder(model, self._device)
            return self._newest

    def warm_up(self) -> None:
        if (embedder := self.embedder()) is not self._warm:
            size = embedder.model.preprocessing.size
            embedder.run(np.zeros((1, size, size, 3), np.uint8))
            if exists(self._name):
                self.collection().warm_up()
            self._warm = embedder

    def info(self) -> Json:
        return self.collection().info() if exists(self._name) else model_info(self.embedder())

    def images(self) -> int:
        return len(self.collection()) if exists(self._name) else 0

    def close(self) -> None:
        if self._opened:
            self._opened[1].close()

    def _inode(self) -> int:
        try:
            return self._database.stat().st_ino
        except FileNotFoundError:
            return 0
