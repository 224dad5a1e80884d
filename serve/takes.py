"""What each route takes. These classes also describe it to BentoML's clients and in OpenAPI."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from bentoml import IODescriptor
from pydantic import ConfigDict, Field
from starlette.requests import Request

from embed.decode import Upload
from index.checks import MOST_RESULTS
from index.metadata import Json
from index.records import MOST_ID_CHARACTERS

MOST_IMAGES = 256

Id = Annotated[str, Field(min_length=1, max_length=MOST_ID_CHARACTERS)]
Count = Annotated[int, Field(ge=1, le=MOST_RESULTS)]


def _file() -> Any:
    """BentoML's clients send a `Path` as a file. Here it stays empty, and `uploads` has it."""
    return Field(default=None)


class Takes(IODescriptor):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    most_json_bytes: ClassVar[int] = 2**20
    _uploads: list[Upload]

    @property
    def uploads(self) -> list[Upload]:
        return self._uploads

    @property
    def upload(self) -> Upload | None:
        return self._uploads[0] if self._uploads else None

    @property
    def is_slow(self) -> bool:
        return False

    @classmethod
    async def from_http_request(cls, request: Request, serde: Any) -> Self:
        """BentoML's parser would download a URL, or open a path, given in place of a file."""
        return cls.model_construct(**dict.fromkeys(cls.model_fields))


class Nothing(Takes):
    pass


class Anything(Takes):
    model_config = ConfigDict(extra="ignore")


class Embed(Takes):
    images: list[Path] = Field(default_factory=list, max_length=MOST_IMAGES)


class Search(Takes):
    image: Path = _file()
    id: Id | None = None
    vector: list[float] | None = None
    k: Count = 10
    filter: Json | None = Field(None, examples=[{"site": "A", "year": {"$gte": 2020}}])
    min_score: float | None = Field(None, ge=-1, le=1)

    @property
    def is_slow(self) -> bool:
        return self.k > 500


class Assign(Takes):
    image: Path = _file()
    k: Count = 5


class Upsert(Takes):
    id: Id
    image: Path = _file()
    metadata: Json | None = Field(None, examples=[{"site": "A", "year": 2024}])
    unset: list[str] = Field([], max_length=MOST_RESULTS, description="Fields to remove.")
    replace: bool = Field(False, description="Remove all fields that metadata does not give.")


class Delete(Takes):
    most_json_bytes = 2**24

    ids: list[str] = Field(max_length=MOST_RESULTS)


class Sheet(Takes):
    csv: Path = _file()
    key: str | None = Field(None, description="The column that names the images.")


class Migrate(Takes):
    model: str | None = None
    rollback: bool = False


class OpenAI(Takes):
    most_json_bytes = 2**27

    input: str | Annotated[list[str], Field(min_length=1, max_length=MOST_IMAGES)]
    model: str | None = Field(None, description="Any name: the collection's model answers.")
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    modality: Literal["image"] = "image"
    user: str | None = None


class Page(Takes):
    limit: Count = 100
    offset: int = Field(0, ge=0, le=2**40)


class Cluster(Page):
    id: int = Field(ge=0, le=2**31)


class Duplicates(Page):
    against: str | None = Field(None, description="Another collection.")


class Image(Takes):
    id: Id


class Thumbnail(Image):
    size: int = Field(256, ge=16, le=1024, description="Of the longer side, in pixels.")


class Export(Takes):
    format: Literal["parquet", "npz"] = "parquet"
