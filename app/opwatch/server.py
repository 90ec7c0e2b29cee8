"""The web application: the API and the pages, on one database."""

from typing import Any

from fastapi import Depends, FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.types import Receive, Scope, Send

from opwatch import api, pages
from opwatch.api import bodies
from opwatch.api.admission import Admission, ReadLimiter
from opwatch.api.dependencies import refuse_nul
from opwatch.settings import Settings
from opwatch.store.database import Database
from opwatch_agent import __version__
from opwatch_agent.wire.answers import Problem


class _App(FastAPI):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Unlike uvicorn's `root_path`, this works whether or not the proxy strips the prefix.
        if prefix := self.state.settings.root_path.rstrip("/"):
            scope["root_path"] = prefix
            if "path" in scope and not f"{scope['path']}/".startswith(f"{prefix}/"):
                scope["path"] = prefix + scope["path"]
        await super().__call__(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        """FastAPI's document, with the schemas of the bodies and errors that it does not see."""
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        models: list[type[BaseModel]] = [Problem, *bodies.MODELS.values()]
        _, schemas = models_json_schema(
            [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
        )
        document["components"]["schemas"] |= schemas["$defs"]
        return document


def create_app(settings: Settings, database: Database) -> FastAPI:
    app = _App(
        title="opwatch",
        version=__version__,
        dependencies=[Depends(refuse_nul)],
        separate_input_output_schemas=False,
        # FastAPI's own viewers load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
    )
    app.state.settings = settings
    app.state.database = database
    app.state.admission = Admission(settings)
    # It is added first, so that the middleware which logs requests sees its refusals.
    app.add_middleware(ReadLimiter, app.state.admission)
    api.install(app)
    pages.install(app)
    return app
