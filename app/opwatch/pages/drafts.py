"""Triage that was typed into an incident's form, which no refusal may lose."""

from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode

from pydantic import ValidationError

from opwatch.errors import Invalid
from opwatch.services.incidents.triage import Seen, Triage

_EDITABLE = ("state", "cause", "note", "link")
# The form says what it was shown with, in a hidden `shown_NAME` for each of these.
_SHOWN = tuple(Seen.model_fields)


class Draft:
    def __init__(self, form: Mapping[str, str]) -> None:
        fields = {name: value.replace("\r\n", "\n").strip() for name, value in form.items()}
        self.shown = {name: fields[f"shown_{name}"] for name in _SHOWN if f"shown_{name}" in fields}
        # Saving a note neither pins the cause that analysis found nor undoes someone else's edit.
        self.edits = {
            name: fields[name]
            for name in _EDITABLE
            if name in fields and fields[name] != self.shown.get(name)
        }

    @classmethod
    def unpack(cls, packed: str) -> "Draft":
        return cls(dict(parse_qsl(packed, keep_blank_values=True)))

    @property
    def fields(self) -> dict[str, str]:
        """What a form must send to give this draft again."""
        return self.edits | {f"shown_{name}": text for name, text in self.shown.items()}

    def pack(self) -> str:
        """As one field, for the sign-in form to carry."""
        return urlencode(self.fields)

    def triage(self) -> Triage:
        try:
            return Triage.model_validate({**self.edits, "seen": self.shown})
        except ValidationError as error:
            [first, *_] = error.errors()
            field = str(first["loc"][-1])
            hint = "must be an address that starts with http:// or https://"
            raise Invalid(
                hint if first["type"] == "string_pattern_mismatch" else first["msg"], field
            ) from None
