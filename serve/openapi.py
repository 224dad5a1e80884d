"""The OpenAPI document, made from the routes themselves."""

from collections.abc import Iterable

from pydantic import BaseModel

from index.metadata import Json
from serve.gives import Refusal
from serve.reading import JSON_IN_FORMS
from serve.route import Route

_FILE = {"type": "string", "format": "binary"}
_REFUSALS = {
    "400": "Something in the request is wrong.",
    "401": "The key is missing or wrong.",
    "403": "Without a key, only this machine is served.",
    "404": "No image or cluster has that id.",
    "408": "The request stalled while it was being sent.",
    "413": "The request is over a limit of size.",
    "429": "Too many requests are waiting; see Retry-After.",
    "500": "The service is at fault, and has logged why.",
    "503": "There is no such model or collection yet, or Milvus is out of reach; see Retry-After.",
    "507": "The disk is full.",
}


def document(routes: Iterable[Route]) -> Json:
    schemas: Json = {}

    def content(gives: type[BaseModel] | str) -> Json:
        if isinstance(gives, str):
            return {gives: {}}
        schema = gives.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas.update(schema.pop("$defs", {}) | {gives.__name__: schema})
        return {"application/json": {"schema": {"$ref": f"#/components/schemas/{gives.__name__}"}}}

    def operation(route: Route) -> Json:
        responses: Json = {code: {"$ref": f"#/components/responses/{code}"} for code in _REFUSALS}
        responses["200"] = {"description": "Done.", "content": content(route.gives)}
        return {"summary": route.summary, **_takes(route), "responses": responses}

    paths = {route.path: {route.method.lower(): operation(route)} for route in routes}
    for path, summary in [("/livez", "The process is up."), ("/readyz", "The model is warm.")]:
        responses = {"200": {"description": "Yes."}, "503": {"description": "Not yet."}}
        paths[path] = {"get": {"summary": summary, "security": [], "responses": responses}}
    refusals = {
        code: {"description": text, "content": content(Refusal)} for code, text in _REFUSALS.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Lookalike", "version": "1"},
        "paths": paths,
        "security": [{}, {"key": []}],
        "components": {
            "schemas": schemas,
            "responses": refusals,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _takes(route: Route) -> Json:
    schema = route.takes.model_json_schema()
    files = route.takes.multipart_fields
    fields = {name: field for name, field in schema["properties"].items() if name not in files}
    if route.method == "GET":
        parameters = [
            {"name": name, "in": "query", "required": name in schema.get("required", ())}
            | {"schema": _without_null(field)}
            for name, field in fields.items()
        ]
        return {"parameters": parameters}

    bodies: Json = {}
    if files:
        parts = {name: _without_null(field) for name, field in fields.items()}
        parts[files[0]] = {"type": "array", "items": _FILE} if files == ["images"] else _FILE
        encoding = {name: {"contentType": "application/json"} for name in JSON_IN_FORMS & {*fields}}
        form = schema | {"properties": parts}
        if "id" not in fields:
            form["required"] = files
        bodies["multipart/form-data"] = {"schema": form, "encoding": encoding}
    if not files or "id" in fields:  # a stored image can stand in for an uploaded one
        bodies["application/json"] = {"schema": schema | {"properties": fields}}
    return {"requestBody": {"required": True, "content": bodies}}


def _without_null(field: Json) -> Json:
    """A form or a query cannot say null: it leaves the field out."""
    kept = {key: value for key, value in field.items() if key != "anyOf" and value is not None}
    first: Json = field.get("anyOf", [{}])[0]
    return kept | first
