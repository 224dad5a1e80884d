"""Taking a collection elsewhere: to a backup, to Milvus, or to another model."""

from contextlib import closing
from math import inf

from embed.embedder import shared_embedder
from embed.errors import LookalikeError
from embed.inputs import Location, as_path
from embed.model import load_model
from index.analysis.scores import compare_models
from index.backend import Update
from index.collection.base import Base, local_only, quietly
from index.local import backup, migration, store
from index.metadata import Json


class Moving(Base):
    def backup(self, file: Location) -> int:
        """Write all that the collection holds to one file. Returns the number of images."""
        return backup.backup(local_only(self.name, "backup"), as_path(file))

    @staticmethod
    def restore(file: Location, name: str = "default") -> int:
        """Make the collection what it was at a backup. Returns the number of images."""
        return backup.restore(local_only(name, "restore"), as_path(file))

    def copy_to(self, url: str, update: Update = quietly) -> int:
        """Copy every image to a collection on Milvus. Returns how many."""
        from index.milvus.copy import copy_to_milvus

        return copy_to_milvus(local_only(self.name, "copy"), url, update)

    def migrate(
        self,
        model: str | None = None,
        rollback: bool = False,
        seconds: float = inf,
        update: Update = quietly,
    ) -> Json:
        """Move to a model (by default the newest), or back. Past `seconds`, call it again."""
        if model and rollback:
            raise LookalikeError("give a model or rollback, not both")
        with closing(store.Store(local_only(self.name, "migrate"))) as own:
            wanted = migration.previous_model(own) if rollback else load_model(model)
            is_another = own.version().live.fingerprint != wanted.fingerprint
            embedder = shared_embedder(wanted, self._device)
            switched = migration.migrate(own, embedder, update, seconds)
            scores = compare_models(own) if switched and is_another else []
        self._backend.maintain(wait=False)
        return {"model": wanted.name, "switched": switched} | ({"scores": scores} if scores else {})
