"""What a watch has done, kept so that a kill at any moment neither loses nor repeats a run.

A measurement and the fact that it was made are stored in one transaction. Its way on from there,
through the spool to the server, is safe to repeat.
"""

import json
import sqlite3
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opwatch_agent.client.spool import Entry, Envelope
from opwatch_agent.errors import AgentError
from opwatch_agent.wire import Run
from opwatch_agent.wire.jobs import Offer

FORMAT = 1
_SCHEMA = Path(__file__).with_name("ledger.sql")


@dataclass(frozen=True)
class Upload:
    entry: Entry
    # The failed run to send instead if the server cannot read the entry.
    fallback: Run | None = None


class Ledger:
    def __init__(self, path: Path) -> None:
        try:
            self._db = sqlite3.connect(path)
            [version] = self._db.execute("PRAGMA user_version").fetchone()
            if not version:
                self._db.executescript(_SCHEMA.read_text())
        except sqlite3.DatabaseError as error:
            raise AgentError(
                f"cannot read {path}: {error}", "Delete it to measure the history afresh."
            ) from None
        if version > FORMAT:
            raise AgentError(f"a later release wrote {path}", "Upgrade opwatch-agent.")
        self.measured: defaultdict[Offer, set[str]] = defaultdict(set)
        for device, bench, variant, sha in self._db.execute("SELECT * FROM measured"):
            self.measured[Offer(device=device, bench=bench, variant=variant)].add(sha)

    def close(self) -> None:
        self._db.close()

    def record(
        self, offer: Offer, sha: str, uploads: list[Upload], epoch: str, turn: str | None = None
    ) -> None:
        with self._db:
            for upload in uploads:
                self._add(upload)
            self._db.execute(
                "INSERT OR IGNORE INTO measured VALUES (?, ?, ?, ?)",
                (offer.device, offer.bench, offer.variant, sha),
            )
            self._write_note(_epoch_note(offer), epoch)
            if turn:
                self._db.execute("INSERT INTO turns VALUES (?)", (turn,))
        self.measured[offer].add(sha)

    def epoch(self, offer: Offer) -> str | None:
        """The epoch of the offer's latest run."""
        epoch: str | None = self.note(_epoch_note(offer))
        return epoch

    def has_measured_turn(self, turn: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM turns WHERE name = ?", (turn,)).fetchone())

    def outbox(self, *, spooled: bool) -> list[str]:
        """The names of uploads, oldest first."""
        query = "SELECT name FROM outbox WHERE spooled = ? ORDER BY name"
        return [name for [name] in self._db.execute(query, (spooled,))]

    def upload(self, name: str) -> Upload:
        query = "SELECT envelope, body, fallback FROM outbox WHERE name = ?"
        envelope, body, fallback = self._db.execute(query, (name,)).fetchone()
        entry = Entry(Envelope.model_validate_json(envelope), body, name)
        return Upload(entry, Run.model_validate_json(fallback) if fallback else None)

    def mark_spooled(self, name: str) -> None:
        with self._db:
            self._db.execute("UPDATE outbox SET spooled = 1 WHERE name = ?", (name,))

    def remove_from_outbox(self, name: str, replacement: Upload | None = None) -> None:
        """Forget an upload that has left the spool, and queue the one that replaces it."""
        with self._db:
            self._db.execute("DELETE FROM outbox WHERE name = ?", (name,))
            if replacement:
                self._add(replacement)

    def _add(self, upload: Upload) -> None:
        entry, fallback = upload.entry, upload.fallback and upload.fallback.model_dump_json()
        self._db.execute(
            "INSERT INTO outbox (name, envelope, body, fallback) VALUES (?, ?, ?, ?)",
            (entry.name, entry.envelope.model_dump_json(), entry.body, fallback),
        )

    def note(self, name: str) -> Any:
        row = self._db.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else None

    def set_note(self, name: str, value: Any) -> None:
        with self._db:
            self._write_note(name, value)

    def _write_note(self, name: str, value: Any) -> None:
        self._db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, json.dumps(value)))


def _epoch_note(offer: Offer) -> str:
    return json.dumps(["epoch", offer.device, offer.bench, offer.variant])
