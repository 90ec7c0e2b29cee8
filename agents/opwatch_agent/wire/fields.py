"""The kinds of value that documents are made of, each with its checks."""

import math
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, GetPydanticSchema, PlainValidator
from pydantic_core import core_schema

# Far beyond any measurement, and small enough that squares and ratios stay finite.
LARGEST_NUMBER = 1e100
# Names that are looked up by index must fit in one of PostgreSQL's index entries.
_LONGEST_KEY_BYTES = 2000
# In whole seconds, so that the last one still is a date after a trip through a float.
_FIRST_MOMENT, _LAST_MOMENT = (
    limit.replace(microsecond=0, tzinfo=UTC)
    for limit in (datetime.min, datetime.max)  # noqa: DTZ901
)

Scalar = str | int | float | bool | None


class Document(BaseModel):
    """Something sent to the server. A misspelt field is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


def one_error(message: str) -> GetPydanticSchema:
    """Says this instead of pydantic's errors, at no cost to values that are valid."""
    return GetPydanticSchema(
        lambda source, handler: core_schema.custom_error_schema(
            handler(source), "invalid_value", custom_error_message=message
        )
    )


def _text(text: str) -> str:
    if "\0" in text:
        raise ValueError("text must not hold a NUL")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("text must be valid Unicode") from None
    return text


def _key(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    if len(text.encode()) > _LONGEST_KEY_BYTES:
        raise ValueError(f"must not be longer than {_LONGEST_KEY_BYTES:,} bytes")
    return text


def _path_segment(text: str) -> str:
    if "/" in text or text in (".", ".."):
        raise ValueError("is part of addresses, so it cannot hold a slash or be '.' or '..'")
    return text


def _scalar(value: Any) -> Scalar:
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("must be a finite number")
    if value is None or isinstance(value, int | float):
        return value
    raise ValueError("must be text, a number, true, false or null")


def _utc(moment: datetime) -> datetime:
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if not _FIRST_MOMENT <= aware <= _LAST_MOMENT:
        raise ValueError("must lie between the years 1 and 9999")
    return aware.astimezone(UTC)


Text = Annotated[str, AfterValidator(_text)]
Key = Annotated[Text, AfterValidator(_key)]
Segment = Annotated[Key, AfterValidator(_path_segment)]
# Revision numbers and versions are labels, but people write them without quotes.
Label = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_text)]
Revision = Annotated[Label, AfterValidator(_key)]
_Finite = Annotated[float, Field(strict=True, allow_inf_nan=False, le=LARGEST_NUMBER)]
Number = Annotated[
    _Finite, Field(ge=-LARGEST_NUMBER), one_error("must be a finite number from -1e100 to 1e100")
]
_NOT_A_SIZE = one_error("must be a finite number from 0 to 1e100")
Size = Annotated[_Finite, Field(ge=0), _NOT_A_SIZE]
Amount = Annotated[Annotated[int, Field(ge=0, le=int(LARGEST_NUMBER))] | Size, _NOT_A_SIZE]
Moment = Annotated[datetime, AfterValidator(_utc)]
Facts = dict[Text, Annotated[Scalar, PlainValidator(_scalar, json_schema_input_type=Scalar)]]
