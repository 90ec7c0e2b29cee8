"""The public Python names and signatures as entries of the record."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
from types import UnionType
from typing import Annotated, Literal, TypeVar, Union, get_args, get_origin

from numpy.typing import ArrayLike
from pydantic import BaseModel

from opwatch_agent import wire
from opwatch_agent.wire.fields import Document
from support.surface import schemas

WIRE_MODULES = [
    wire.__name__,
    *(module.name for module in pkgutil.iter_modules(wire.__path__, f"{wire.__name__}.")),
]
_MODULES = [
    "opwatch_agent",
    "opwatch_agent.backends",
    "opwatch_agent.client",
    "opwatch_agent.errors",
    "opwatch_agent.suites",
    "opwatch_agent.suites.generator",
    *WIRE_MODULES,
]
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def entries():
    for module in map(importlib.import_module, _MODULES):
        for name, value in _public_names(module):
            yield from _value(f"{module.__name__}.{name}", value)


def wire_literals():
    """The values of every `Literal` in a field of a model of `wire`."""
    return {
        f"{name}.{field}": values
        for module in map(importlib.import_module, WIRE_MODULES)
        for name, model in _public_names(module)
        if inspect.isclass(model) and issubclass(model, BaseModel)
        for field, info in model.model_fields.items()
        if (values := sorted(_literal_values(info.annotation)))
    }


def _literal_values(annotation):
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {value for argument in get_args(annotation) for value in _literal_values(argument)}


def _public_names(module):
    """What the module exports or, without `__all__`, what it defines itself."""
    defined = re.findall(r"^(?:def |class )?([A-Za-z]\w*)[ :(]", inspect.getsource(module), re.M)
    for name in getattr(module, "__all__", sorted(set(defined) & set(vars(module)))):
        if not isinstance(value := getattr(module, name), TypeVar):
            yield name, value


def _value(name, value):
    if inspect.isfunction(value):
        yield name, {}
        yield from _signature(name, value)
    elif inspect.isclass(value):
        yield from _class(name, value)
    elif get_origin(value) is Literal:
        yield name, {"flow": "in", "values": sorted(get_args(value))}
    else:
        yield name, {}


def _class(name, cls):
    own_classes = [base for base in cls.__mro__ if base.__module__.startswith("opwatch")]
    if issubclass(cls, BaseModel):
        flow = "in" if issubclass(cls, Document) else "both"
        yield from schemas.model_entries(name, cls, flow, depth=1)
    else:
        yield name, {}
        if inspect.isfunction(cls.__init__):
            yield f"{name} > __init__", {}
            yield from _signature(f"{name} > __init__", cls.__init__)
    if issubclass(cls, Exception):
        for base in own_classes[1:]:
            yield f"{name} > is caught as {base.__name__}", {}
    fields = (
        {field.name for field in dataclasses.fields(cls)}
        if dataclasses.is_dataclass(cls)
        else set()
    )
    members = {member for base in own_classes for member in vars(base)} | fields
    for member in sorted(members - {"model_config"}):
        if member.startswith("_") and member not in ("__enter__", "__exit__"):
            continue
        value = inspect.getattr_static(cls, member, None)
        # A new abstract method breaks every plug-in's subclass.
        is_abstract = getattr(value, "__isabstractmethod__", False)
        yield f"{name} > {member}", {"required": True} if is_abstract else {}
        if member not in fields and inspect.isfunction(value := getattr(value, "__func__", value)):
            yield from _signature(f"{name} > {member}", value)


def _signature(name, function):
    signature = inspect.signature(function)
    for position, parameter in enumerate(signature.parameters.values()):
        if parameter.name in ("self", "cls"):
            continue
        facts = {"flow": "in", "types": _types(parameter.annotation)}
        if parameter.kind in _POSITIONAL:
            facts["position"] = position
        if parameter.default is not parameter.empty:
            facts["default"] = re.sub(r" at 0x\w+", "", repr(parameter.default))
        elif parameter.kind not in _VARIADIC:
            facts["required"] = True
        yield f"{name} > {_VARIADIC.get(parameter.kind, parameter.name)}", facts
    yield f"{name} > returns", {"flow": "out", "types": _types(signature.return_annotation)}


def _types(annotation):
    """The alternatives of an annotation, without the modules that they happen to live in."""
    if annotation is ArrayLike:  # What it stands for differs between versions of NumPy.
        return ["ArrayLike"]
    if get_origin(annotation) in (Union, UnionType):
        return sorted({text for option in get_args(annotation) for text in _types(option)})
    if get_origin(annotation) is Annotated:
        return _types(get_args(annotation)[0])
    if get_origin(annotation) is Literal:
        return sorted(map(repr, get_args(annotation)))
    if annotation is inspect.Parameter.empty:
        return ["any"]
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return [re.sub(r"\b(\w+\.)+", "", text).replace("NoneType", "None").replace("Any", "any")]
