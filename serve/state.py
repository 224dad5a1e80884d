"""What a worker serves. It may start before there is a model or a collection, and follows them."""

import os
import threading
from typing import Annotated, cast

from fastapi import Depends, Request

from embed.embedder import Device, Embedder, shared_embedder
from embed.errors import NotFoundError
from embed.model import load_model
from index.collection import Collection, exists, model_info
from index.metadata import Json
from serve import access


class Slot:
    """One of the collections that are listed."""

    def __init__(self, name: str, location: str) -> None:
        self.name, self.location = name, location
        self._device = cast(Device, os.environ.get("LOOKALIKE_DEVICE") or "auto")
        self._lock = threading.Lock()
        self._opened: Collection | None = None
        self._newest: Embedder | None = None
        self._warm: Embedder | None = None

    def collection(self, create: bool = False) -> Collection:
        opened = self._opened
        if opened is None or opened.is_replaced():
            # Outside the lock, so that callers do not take turns at waiting for a dead server.
            fresh = (Collection.create if create else Collection)(
                self.location, device=self._device
            )
            with self._lock:
                if self._opened is opened:
                    self._opened, self._newest = fresh, None
                else:
                    fresh.close()
        assert self._opened is not None
        return self._opened

    def embedder(self) -> Embedder:
        """The collection's model or, until there is a collection, the newest."""
        if self._has_collection():
            return self.collection().embedder
        model = load_model()
        with self._lock:
            if self._newest is None or self._newest.model != model:
                self._newest = shared_embedder(model, self._device)
            return self._newest

    def is_warm(self) -> bool:
        opened = self._opened
        return opened is not None and opened.is_warm() and not opened.is_replaced()

    def warm_up(self) -> None:
        if (embedder := self.embedder()) is not self._warm:
            embedder.warm_up()
            if self._has_collection():
                self.collection().warm_up()
            self._warm = embedder

    def info(self) -> Json:
        return self.collection().info() if self._has_collection() else model_info(self.embedder())

    def images(self) -> int:
        return len(self.collection()) if self._has_collection() else 0

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()

    def _has_collection(self) -> bool:
        return (self._opened is not None and not self._opened.is_replaced()) or exists(
            self.location
        )


class State:
    def __init__(self) -> None:
        self.slots = {name: Slot(name, where) for name, where in access.collections().items()}

    def __getitem__(self, name: str | None) -> Slot:
        if name is None:
            return next(iter(self.slots.values()))
        if name not in self.slots:
            raise NotFoundError(f"no collection {name!r:.100} is served: /collections lists them")
        return self.slots[name]


async def _state_of(request: Request) -> State:
    return cast(State, request.app.state.served)


Served = Annotated[State, Depends(_state_of)]
