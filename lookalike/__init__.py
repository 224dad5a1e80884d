"""Similarity search that learns your images. docs/python.md is the guide."""

from lookalike import shadowing  # noqa: F401

# isort: split
from embed.errors import (
    BrokenImageError,
    CorruptError,
    DiskFullError,
    LookalikeError,
    MissingExtraError,
    NotFoundError,
    NotReadyError,
    SetupError,
    StorageError,
    UnreachableError,
)
from embed.images.files import find_images
from embed.loaded import LoadedModel
from index.collection import Collection
from index.models import list_models, remove_models
from index.spreadsheet import write_csv

load = LoadedModel
open = Collection.create

__all__ = [
    "BrokenImageError",
    "Collection",
    "CorruptError",
    "DiskFullError",
    "LoadedModel",
    "LookalikeError",
    "MissingExtraError",
    "NotFoundError",
    "NotReadyError",
    "SetupError",
    "StorageError",
    "UnreachableError",
    "find_images",
    "list_models",
    "load",
    "open",
    "remove_models",
    "write_csv",
]
