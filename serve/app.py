"""The FastAPI application, and its OpenAPI document."""

from fastapi import FastAPI

from index.metadata import Json
from serve.errors import documented
from serve.forms import JSON_IN_FORMS
from serve.routes import collection, embeddings, files, labels, openai, page, records, search
from serve.schemas.requests import FILE_FIELDS
from serve.schemas.responses import Error

_PROBES = {"/livez": "The process is up.", "/readyz": "The model is warm."}


def create_app() -> FastAPI:
    app = FastAPI(
        title="Lookalike",
        version="1",
        openapi_url="/docs.json",
        docs_url=None,  # both viewers load their scripts from other sites
        redoc_url=None,
        responses=documented(Error),
    )
    for module in (search, records, labels, embeddings, openai, collection, files, page):
        app.include_router(module.router)
    _complete(app.openapi())
    return app


def _complete(document: Json) -> None:
    """Add what happens outside FastAPI: forms, the key, and BentoML's probes."""
    for path in document["paths"].values():
        [operation] = path.values()
        operation["responses"].pop("422", None)
        if content := operation.get("requestBody", {}).get("content"):
            schema = content["application/json"]["schema"]
            fields = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
            as_json = JSON_IN_FORMS & {*fields["properties"]}
            encoding = {name: {"contentType": "application/json"} for name in as_json}
            content["multipart/form-data"] = {"schema": schema, "encoding": encoding}
            if FILE_FIELDS.keys() & {*fields.get("required", ())}:
                del content["application/json"]
    for path, summary in _PROBES.items():
        responses = {"200": {"description": "Yes."}, "503": {"description": "Not yet."}}
        document["paths"][path] = {
            "get": {"summary": summary, "security": [], "responses": responses}
        }
    document["security"] = [{}, {"key": []}]
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
