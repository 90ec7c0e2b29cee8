"""The log of the server and the worker, on stderr, as text or as JSON lines."""

import json
import logging
import re
from datetime import UTC, datetime

from opwatch.settings import LogFormat
from opwatch_agent.wire.text import printable

# Nothing logs a token, but a client can put one in a path.
_TOKEN = re.compile(r"opw_[\w-]{20,}")


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return f"{self.formatTime(record)} {record.levelname} {printable(record.message.rstrip())}"

    def format(self, record: logging.LogRecord) -> str:
        return _TOKEN.sub("opw_...", super().format(record))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return _TOKEN.sub("opw_...", json.dumps(entry))


def start(log_format: LogFormat) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    # httpx and uvicorn's access log would give whole addresses, which hold secrets.
    for name in ("alembic", "httpx", "uvicorn.access"):
        logging.getLogger(name).setLevel(logging.WARNING)
