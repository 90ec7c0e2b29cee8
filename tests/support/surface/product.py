"""Today's routes, commands, settings and watch file as entries of the record."""

import json
import re
from pathlib import Path
from unittest import mock

import typer
from fastapi import FastAPI
from pydantic import TypeAdapter

import opwatch.cli
import opwatch_agent.cli
from opwatch.importers.formats import FORMATS
from opwatch.server import create_app
from opwatch.settings import Settings
from opwatch_agent.backends import BACKENDS
from opwatch_agent.suites import SUITES
from opwatch_agent.watch.config import WatchFile
from support.surface import python_api, schemas

PROGRAMS = {
    "opwatch": typer.main.get_command(opwatch.cli.app),
    "opwatch-agent": typer.main.get_command(opwatch_agent.cli.app),
}


def describe():
    parts = [
        _routes(),
        *(_command(name, program) for name, program in PROGRAMS.items()),
        _settings(),
        schemas.model_entries("watch file", WatchFile, "in"),
        _built_in_names(),
        python_api.entries(),
    ]
    # The trip through JSON makes it equal to what is read from the record.
    return json.loads(json.dumps(dict(entry for part in parts for entry in part), default=str))


def commands(name, command):
    """Yield the whole name of a command and of every command below it, each with the command."""
    yield name, command
    for word in command.list_commands(None) if hasattr(command, "commands") else []:
        yield from commands(f"{name} {word}", command.get_command(None, word))


def agent_variables():
    """The environment variables that the agent's source names."""
    sources = Path(opwatch_agent.__file__).parent.rglob("*.py")
    return {name for path in sources for name in re.findall(r"\bOPWATCH_[A-Z_]+", path.read_text())}


def _routes():
    document = _openapi_with_pages()
    definitions = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            # What a path's parameter is called is no part of a request.
            route = f"{method.upper()} {re.sub(r'{[^}]+}', '{}', path)}"
            yield route, {}
            for part, schema, flow, required in _route_parts(operation):
                yield from schemas.entries(f"{route} > {part}", schema, flow, definitions, required)


def _openapi_with_pages():
    include = FastAPI.include_router

    def include_in_schema(app, router, **options):
        include(app, router, **options | {"include_in_schema": True})

    with mock.patch.object(FastAPI, "include_router", include_in_schema):
        return create_app(Settings(), database=None).openapi()


def _route_parts(operation):
    for parameter in operation.get("parameters", []):
        if parameter["in"] == "query":
            yield f"?{parameter['name']}", parameter["schema"], "in", parameter["required"]
    body = operation.get("requestBody", {})
    for media_type, content in body.get("content", {}).items():
        yield f"body {media_type}", content["schema"], "in", body.get("required", False)
    for status, response in operation["responses"].items():
        for media_type, content in response.get("content", {}).items():
            if status.startswith("2") and content.get("schema"):
                yield f"{status} {media_type}", content["schema"], "out", False


def _command(program_name, program):
    for name, command in commands(program_name, program):
        yield name, {}
        arguments = [param for param in command.params if param.param_type_name == "argument"]
        for param in command.params:
            if param in arguments:
                spellings = [f"argument {arguments.index(param) + 1}"]
            else:
                spellings = param.opts + param.secondary_opts
            schema = _parameter_schema(param.type_descriptor)
            bounds = {"minimum": param.min, "maximum": param.max}
            schema = {key: bound for key, bound in bounds.items() if bound is not None} | schema
            schema["default"] = param.default
            for spelling in spellings:
                yield from schemas.entries(
                    f"{name} > {spelling}", schema, "in", schema.get("$defs"), param.required
                )


def _parameter_schema(descriptor):
    """A file that Typer opens is given as its path."""
    return TypeAdapter(Path if descriptor.file_annotation else descriptor.annotation).json_schema()


def _settings():
    schema = Settings.model_json_schema()
    for name, setting in schema["properties"].items():
        required = name in schema.get("required", [])
        variable = f"server settings > OPWATCH_{name.upper()}"
        yield from schemas.entries(variable, setting, "in", schema.get("$defs"), required)
    yield "server settings", {}
    for name in agent_variables():
        yield f"agent settings > {name}", {}


def _built_in_names():
    for registry in (SUITES, BACKENDS):
        yield f"entry points {registry.group}", {"flow": "in", "values": sorted(registry.built_in)}
    yield "import formats", {"flow": "in", "values": sorted(form.name for form in FORMATS)}
