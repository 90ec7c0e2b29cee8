"""Reading the answers of a server that is newer than this client."""

import copy
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError, create_model

Model = TypeVar("Model", bound=BaseModel)


def read_answer(model: type[Model], content: bytes) -> Model:
    """Unknown fields are ignored, and an unknown value of a `Literal` is kept as its text."""
    try:
        return model.model_validate_json(content, extra="ignore")
    except ValidationError:
        widened: type[Model] = _open_model(model)
        return widened.model_validate_json(content, extra="ignore")


@cache
def _open_model(model: type[Model]) -> type[Model]:
    """A subclass that takes any text where the model has a `Literal`, at any depth."""
    fields: dict[str, Any] = {
        name: (_open_type(field.annotation), copy.copy(field))
        for name, field in model.model_fields.items()
    }
    return create_model(model.__name__, __base__=model, **fields)


def _open_type(annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return annotation | str
    if origin is Annotated:
        return Annotated[(_open_type(arguments[0]), *arguments[1:])]
    if origin:
        generic: Any = Union if origin is UnionType else origin
        return generic[tuple(map(_open_type, arguments))]
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return _open_model(annotation)
    return annotation
