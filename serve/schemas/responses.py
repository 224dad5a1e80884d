"""The shape of each answer, for the OpenAPI document. Tests hold the real answers to it."""

# mypy: disable-error-code="valid-type"

from typing import Any, Literal

from pydantic import ConfigDict, create_model

from index.metadata import Json


def _shape(name: str, /, **fields: Any) -> Any:
    """A field is a type, or a type and the default of one that may be left out."""
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)


Error = _shape("Error", error=str)
Embeddings = _shape("Embeddings", model=str, dim=int, embeddings=list[list[float]])
Notes: Any = list[str], []
Link = str, ""
Record = _shape("Record", id=str, metadata=Json, thumbnail=Link)
Images = _shape("Images", total=int, images=list[Record], notes=Notes)
Count = _shape("Count", total=int, notes=Notes)
Result = _shape("Result", id=str, score=float, metadata=Json, thumbnail=Link)
Results = _shape("Results", results=list[Result], notes=Notes)
ManyResults = _shape("ManyResults", results=list[list[Result]], notes=Notes)
Outlier = _shape("Outlier", id=str, score=float, metadata=Json, novelty=(float, 0))
Outliers = _shape("Outliers", total=int, outliers=list[Outlier])
Stored = _shape("Stored", id=str)
Broken = _shape("Broken", id=str, reason=str)
ManyStored = _shape("ManyStored", stored=int, broken=list[Broken])
Deleted = _shape("Deleted", deleted=int, notes=Notes)
Matched = _shape("Matched", key=str, matched=int, unmatched=list[str])
Scores = _shape("Scores", model=str, p_at_10=float, map=float)
Comparison = _shape("Comparison", field=str, images=int, before=Scores, after=Scores)
Migrated = _shape("Migrated", model=str, switched=bool, scores=(list[Comparison], []))

Value = str | bool | float
Label = _shape("Label", label=Value, confidence=float)
Classified = _shape("Classified", labels=list[Label], novelty=float)
Suggestion = _shape("Suggestion", id=str, label=Value, confidence=float)
Suggestions = _shape("Suggestions", total=int, suggestions=list[Suggestion])
Suspect = _shape("Suspect", id=str, label=Value, suggested=Value, confidence=float)
Suspects = _shape("Suspects", total=int, suspects=list[Suspect])
Records = _shape("Records", images=list[Record])
Field = _shape("Field", name=str, images=int, distinct=int, values=list[Value | None])
Fields = _shape("Fields", total=int, fields=list[Field])
Point = _shape("Point", id=str, x=float, y=float, value=Value | None)
Map = _shape("Map", points=list[Point], notes=Notes)

Fit = _shape("Fit", id=int, score=float)
Fits = _shape("Fits", clusters=list[Fit])
Summary = _shape("Summary", id=int, size=int, examples=list[str])
Clusters = _shape("Clusters", total=int, clusters=list[Summary])
Member = _shape("Member", id=str, score=float)
Members = _shape("Members", id=int, size=int, members=list[Member])

Difference = Literal["identical", "recompressed", "resized", "mirrored", "turned", "cropped"]
Copy = _shape(
    "Copy", id=str, differs=list[Difference], width=int, height=int, bytes=int, other=(bool, False)
)
Group = _shape("Group", ids=list[str], others=(list[str], []), members=list[Copy])
Skipped = _shape("Skipped", id=str, reason=str, other=(bool, False))
Groups = _shape("Groups", total=int, groups=list[Group], skipped=list[Skipped])

Model = _shape(
    "Model", name=str, method=str, backbone=str, size=int, dim=int, prototypes=int, fingerprint=str
)
Migration = _shape("Migration", model=str, reached=int)
Collection = _shape(
    "Collection",
    name=str,
    images=int,
    clusters=int,
    index=str,
    recall=float | None,
    migration=Migration | None,
)
Named = _shape("Named", name=str, images=int)
Collections = _shape("Collections", collections=list[Named], read_only=bool)
Info = _shape("Info", model=Model, device=str, precision=str, collection=Collection | None)

Item = _shape("Item", object=Literal["embedding"], index=int, embedding=list[float] | str)
OpenAI = _shape("OpenAIList", object=Literal["list"], model=str, data=list[Item], usage=Json)
Listed = _shape("Listed", object=Literal["model"], id=str, created=int, owned_by=str)
OpenAIModels = _shape("OpenAIModels", object=Literal["list"], data=list[Listed])
Problem = _shape("Problem", message=str, type=str, param=str | None, code=str | None)
OpenAIError = _shape("OpenAIError", error=Problem)
