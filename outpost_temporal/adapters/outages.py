"""Telling from a CLI's own account of an error whether its model's provider is down."""

from typing import Any

_CODEX_OUTAGES = ("serverOverloaded", "internalServerError")


def is_outage(status: object) -> bool:
    """Whether an HTTP status says that the server cannot serve for now, and not that the request is wrong."""
    return isinstance(status, int) and (status in (408, 429) or status >= 500)


def in_claude_result(result: dict[str, Any]) -> bool:
    return is_outage(result.get("api_error_status")) or result.get("api_error") == "connection_failed"


def in_codex_error(error: dict[str, Any]) -> bool:
    info = error.get("codexErrorInfo")
    if not isinstance(info, dict):
        return info in _CODEX_OUTAGES
    # Its errors of transport have a status, which is null if no response came.
    statuses = [
        each["httpStatusCode"]
        for each in info.values()
        if isinstance(each, dict) and "httpStatusCode" in each
    ]
    return any(status is None or is_outage(status) for status in statuses)
