"""The fields of each request, whether they come as JSON, as a form or in the query."""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, Field, PlainValidator, WithJsonSchema

from embed.decode import Upload
from embed.parts import MAX_SIDE, parse_box
from index.limits import MAX_ID_CHARACTERS, MAX_RESULTS
from index.metadata import Json
from index.query.feedback import MAX_MARKS

MAX_IMAGES = 256
FILE_FIELDS = {"image": "a file", "images": "one or more files", "csv": "a file"}

_OF_THE_SERVICE = {"collection", "format", "thumbnail"}


def _uploaded(value: object) -> Upload:
    if not isinstance(value, Upload):
        raise ValueError("upload it, as with `curl -F NAME=@FILE`; URLs and paths are never opened")
    return value


File = Annotated[
    Upload, PlainValidator(_uploaded), WithJsonSchema({"type": "string", "format": "binary"})
]
Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARACTERS)]
Box = Annotated[
    list[float],
    BeforeValidator(lambda box: parse_box(box) if isinstance(box, str) else box),
    Field(min_length=4, max_length=4, description="X1, Y1, X2, Y2, in the upright image's pixels."),
]
Label = Annotated[str, Field(description="The field of the metadata that holds the labels.")]
Size = Annotated[int, Field(ge=16, le=1024)]
Count = Annotated[int, Field(ge=1, le=MAX_RESULTS)]


class Fields(BaseModel, extra="forbid", allow_inf_nan=False):
    max_json_bytes: ClassVar[int] = 2**20

    collection: str | None = Field(None, description="By default, the first that is served.")

    def options(self) -> Json:
        """Those that the collection's method of the same name takes."""
        return {name: value for name, value in self if name not in _OF_THE_SERVICE}


class Listing(Fields):
    format: Literal["json", "csv"] = "json"


class Illustrated(Fields):
    thumbnail: Size | None = Field(None, description="Add a signed link to one of this size.")


class Embed(Fields):
    images: list[File] = Field(min_length=1, max_length=MAX_IMAGES)


class Query(Listing, Illustrated):
    k: Count = 10
    filter: Json | None = Field(None, examples=[{"site": "A", "year": {"$gte": 2020}}])
    min_score: float | None = Field(None, ge=-1, le=1)
    group_by: str | None = Field(None, description="A field, each value of which is listed once.")
    exclude: list[Id] = Field([], max_length=MAX_RESULTS)
    offset: int = Field(0, ge=0, lt=MAX_RESULTS)
    like: list[Id] = Field([], max_length=MAX_MARKS)
    unlike: list[Id] = Field([], max_length=MAX_MARKS)


class Search(Query):
    image: File | None = None
    id: Id | None = None
    vector: list[float] | None = None
    box: Box | None = None


class SearchMany(Query):
    max_json_bytes = 2**25

    images: list[File] | None = Field(None, max_length=MAX_IMAGES)
    ids: list[Id] | None = Field(None, max_length=MAX_RESULTS)
    vectors: list[list[float]] | None = Field(None, max_length=MAX_RESULTS)


class Assign(Fields):
    image: File
    k: Count = 5


class Change(Fields):
    unset: list[str] = Field([], max_length=MAX_RESULTS, description="Fields to remove.")
    replace: bool = Field(False, description="Remove all fields that metadata does not give.")


class Upsert(Change):
    id: Id
    image: File | None = None
    metadata: Json | None = Field(None, examples=[{"site": "A", "year": 2024}])


class UpsertMany(Change):
    max_json_bytes = 2**24

    ids: list[Id] = Field(max_length=MAX_RESULTS)
    images: list[File] | None = Field(None, max_length=MAX_IMAGES)
    metadata: list[Json | None] | None = Field(None, max_length=MAX_RESULTS)


class Delete(Fields):
    max_json_bytes = 2**24

    ids: list[str] | None = Field(None, max_length=MAX_RESULTS)
    filter: Json | None = None


class Sheet(Fields):
    csv: File
    key: str | None = Field(None, description="The column that names the images.")
    on: str | None = Field(None, description="The field that holds the key, or `folder`.")


class Migrate(Fields):
    model: str | None = None
    rollback: bool = False


class OpenAI(Fields):
    max_json_bytes = 2**27

    input: str | Annotated[list[str], Field(min_length=1, max_length=MAX_IMAGES)]
    model: str | None = Field(None, description="Any name: the collection's model answers.")
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, description="The model's own, for which 0 also stands.")
    modality: Literal["image"] = "image"
    user: str | None = None


class Page(Listing):
    usual_limit: ClassVar[int] = 100

    limit: Count | None = Field(None, description="For CSV, all by default.")
    offset: int = Field(0, ge=0, le=2**40)

    def model_post_init(self, _: object) -> None:
        if self.limit is None and self.format == "json":
            self.limit = self.usual_limit


class Cluster(Page):
    id: int = Field(ge=0, le=2**31)


class Compared(Page):
    against: str | None = Field(None, description="Another that is served.")


class Classify(Assign):
    field: Label


class Suspects(Page):
    field: Label


class Suggestions(Suspects):
    usual_limit = MAX_RESULTS


class Suggest(Suggestions):
    store: bool = False


class Pick(Listing):
    limit: Count = 20
    field: Label | None = None


class Filtered(Fields):
    filter: str | None = Field(None, description="As JSON.", examples=['{"site": "A"}'])


class Images(Filtered, Page, Illustrated):
    pass


class Image(Fields):
    id: Id


class Thumbnail(Image):
    size: Size = Field(256, description="Of the longer side, in pixels.")
    box: str | None = Field(None, description="X1,Y1,X2,Y2: only that part.")
    expires: int | None = Field(None, description="Of a signed link.")
    signature: str | None = None


class Original(Image):
    size: int | None = Field(None, ge=16, le=MAX_SIDE, description="A JPEG of this size instead.")


class Preview(Fields):
    image: File
    size: Size = 1024


class GetMany(Fields):
    max_json_bytes = 2**24

    ids: list[Id] = Field(max_length=MAX_RESULTS)


class Map(Filtered, Listing):
    field: str = Field("cluster", description="Whose value each point gets.")


class Get(Image, Illustrated):
    pass


class Export(Fields):
    format: Literal["parquet", "npz"] = "parquet"
