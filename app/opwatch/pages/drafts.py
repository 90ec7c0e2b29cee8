"""Triage that was typed into a form, which no refusal may lose."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlencode

from pydantic import TypeAdapter, ValidationError

from opwatch.errors import Invalid
from opwatch.services.incidents.bulk import MOST_AT_ONCE, IncidentNumber
from opwatch.services.incidents.mutes import NewMute
from opwatch.services.incidents.triage import Seen, Triage

MUTE_DAYS = {"1": "For a day", "7": "For a week", "30": "For 30 days", "": "For good"}

_EDITABLE = ("state", "cause", "note", "link", "assignee")
# The form says what it was shown with, in a hidden `shown_NAME` for each of these.
_SHOWN = tuple(Seen.model_fields)
# A ticked `pick_NAME` holds incidents' numbers, each with these fields as the list showed them.
_SEEN_IN_A_LIST = ("state", "assignee", "change_count", "severity")
_SELECTION = TypeAdapter(dict[IncidentNumber, tuple[str, str, int, float]])


def pack_selection(seen: Mapping[int, Seen]) -> str:
    """The value of a box that selects these incidents."""
    rows = {
        number: tuple(getattr(shown, name) for name in _SEEN_IN_A_LIST)
        for number, shown in seen.items()
    }
    return _SELECTION.dump_json(rows).decode()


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
        self.picks = {name: value for name, value in fields.items() if name.startswith("pick_")}
        self.muting = {name: fields.get(f"mute_{name}", "") for name in ("case", "days", "reason")}

    @classmethod
    def unpack(cls, packed: str) -> "Draft":
        return cls(dict(parse_qsl(packed, keep_blank_values=True)))

    @property
    def fields(self) -> dict[str, str]:
        """What a form must send to give this draft again."""
        shown = {f"shown_{name}": text for name, text in self.shown.items()}
        return self.edits | shown | self.picks

    def pack(self) -> str:
        """As one field, for the sign-in form to carry."""
        return urlencode(self.fields)

    def keep_note(self, present: str | None) -> None:
        """If someone else has written a note meanwhile, put the typed one below it."""
        shown, typed = self.shown.get("note"), self.edits.get("note")
        if present and typed and shown is not None and present.split() != shown.split():
            added = typed.removeprefix(shown).strip()
            self.edits["note"] = present if added in present else f"{present}\n\n{added}"

    def triage(self) -> Triage:
        with _naming_the_mistake():
            return Triage.model_validate({**self.edits, "seen": self.shown})

    def triage_of_selected(self) -> dict[int, Triage]:
        """By number, for each incident that was selected in the list."""
        if not self.edits:
            raise Invalid("choose a state, or type an assignee or a note")
        with _naming_the_mistake():
            selected = {
                number: dict(zip(_SEEN_IN_A_LIST, shown, strict=True))
                for packed in self.picks.values()
                for number, shown in _SELECTION.validate_json(packed).items()
            }
            if not 0 < len(selected) <= MOST_AT_ONCE:
                raise Invalid(f"select at least one incident, and at most {MOST_AT_ONCE:,}")
            return {
                number: Triage.model_validate({**self.edits, "seen": seen})
                for number, seen in selected.items()
            }

    def mute(self) -> NewMute:
        case, days = self.muting["case"], self.muting["days"]
        if days not in MUTE_DAYS:
            raise Invalid("choose how long the mute lasts")
        until = datetime.now(UTC) + timedelta(days=int(days)) if days else None
        with _naming_the_mistake():
            return NewMute.model_validate(
                {"reason": self.muting["reason"], "until": until, "cases": [case] if case else None}
            )


@contextmanager
def _naming_the_mistake() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        [first, *_] = error.errors()
        field = str(first["loc"][-1]) if first["loc"] else "the selection"
        hint = "must be an address that starts with http:// or https://"
        raise Invalid(
            hint if first["type"] == "string_pattern_mismatch" else first["msg"], field
        ) from None
