"""Logs on standard error, plain or JSON. Log with ``extra={"node": ..., "group": ..., "deletion": ...}``."""

import json
import logging
import re
import sys
from datetime import UTC, datetime

from ebbtide.settings import Settings
from ebbtide.settings.locations import redacted
from ebbtide.settings.validation import severity_of

CONTEXT = ("node", "group", "deletion")
VERBOSE = 5
_OUR_PACKAGES = ("cli", "ebbtide", "migrations", "models", "sandbox", "scheduler", "workers")
# Line breaks, terminal escapes, and the marks that reorder text.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def one_line(text: str) -> str:
    """Text that can neither forge a log line, nor drive a terminal, nor show a URL's password."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], redacted(text))


class _Formatter(logging.Formatter):
    def fields(self, record: logging.LogRecord) -> dict[str, str | int]:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields: dict[str, str | int] = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redacted(record.getMessage()),
        }
        for key in CONTEXT:
            if (value := getattr(record, key, None)) is not None:
                fields[key] = value if isinstance(value, int) else str(value)
        if record.exc_info and record.exc_info[0]:
            fields["traceback"] = redacted(self.formatException(record.exc_info))
        return fields


class JsonFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.fields(record))


class TextFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = self.fields(record)
        context = "".join(f" {key}={fields[key]}" for key in CONTEXT if key in fields)
        head = f"{fields['time']} {record.levelname:<7} {record.name}: {fields['message']}{context}"
        trace = str(fields["traceback"]).split("\n") if "traceback" in fields else []
        return "\n    ".join(map(one_line, [head, *trace]))


def configure(settings: Settings) -> None:
    """Replace the process's log handlers. Calling it again does no harm."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter() if settings.logging_format == "json" else TextFormatter())
    verbose, severity = settings.v >= VERBOSE, severity_of(settings.stderrthreshold)
    if severity != "info":
        handler.setLevel(severity.upper())
    # Libraries never log at DEBUG, where the cloud SDKs print signed headers and tokens.
    logging.basicConfig(handlers=[handler], level=logging.INFO if verbose else logging.WARNING, force=True)
    for package in _OUR_PACKAGES:
        logging.getLogger(package).setLevel(logging.DEBUG if verbose else logging.INFO)
    logging.captureWarnings(True)
