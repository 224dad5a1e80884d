"""What each route gives, for the OpenAPI document. Tests hold the real answers to it."""

from typing import Any, Literal

from pydantic import BaseModel


class Gives(BaseModel, extra="forbid"):
    pass


class Refusal(Gives):
    error: str


class Embeddings(Gives):
    model: str
    dim: int
    embeddings: list[list[float]]


class Member(Gives):
    id: str
    score: float


class Result(Member):
    metadata: dict[str, Any]


class Results(Gives):
    results: list[Result]


class Fit(Gives):
    id: int
    score: float


class Fits(Gives):
    clusters: list[Fit]


class Stored(Gives):
    id: str


class Deleted(Gives):
    deleted: int


class Matched(Gives):
    key: str
    matched: int
    unmatched: list[str]


class Migrated(Gives):
    model: str
    switched: bool


class ClusterSummary(Gives):
    id: int
    size: int
    examples: list[str]


class Clusters(Gives):
    total: int
    clusters: list[ClusterSummary]


class Members(Gives):
    id: int
    size: int
    members: list[Member]


class Copy(Gives):
    id: str
    differs: list[Literal["identical", "recompressed", "resized", "mirrored", "turned", "cropped"]]
    width: int
    height: int
    bytes: int
    other: bool = False


class Group(Gives):
    ids: list[str]
    others: list[str] = []
    members: list[Copy]


class Skipped(Gives):
    id: str
    reason: str
    other: bool = False


class Groups(Gives):
    total: int
    groups: list[Group]
    skipped: list[Skipped]


class Outliers(Gives):
    total: int
    outliers: list[Result]


class ModelInfo(Gives):
    name: str
    method: str
    backbone: str
    size: int
    dim: int
    prototypes: int
    fingerprint: str


class Migration(Gives):
    model: str
    reached: int


class CollectionInfo(Gives):
    name: str
    images: int
    clusters: int
    index: str
    recall: float | None
    migration: Migration | None


class Info(Gives):
    model: ModelInfo
    device: str
    precision: str
    collection: CollectionInfo | None


class OpenAIEmbedding(Gives):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class OpenAIEmbeddings(Gives):
    object: Literal["list"]
    model: str
    data: list[OpenAIEmbedding]
    usage: dict[str, int]
