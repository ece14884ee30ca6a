"""What clients and workflows share: payloads, the arguments of a request, and the signals."""

from outpost_temporal.wire.payloads import (
    CHECK_MEMO,
    CLAIM_UPDATE,
    COORDINATOR_TYPE,
    HOST_MEMO,
    PROGRESS_SIGNAL,
    SEARCH_ATTRIBUTES,
    WAKE_SIGNAL,
    WORKFLOW_TYPE,
    decode,
    from_failure,
    plain,
    terse,
    to_failure,
    undecodable,
    whole,
)

__all__ = [
    "CHECK_MEMO",
    "CLAIM_UPDATE",
    "COORDINATOR_TYPE",
    "HOST_MEMO",
    "PROGRESS_SIGNAL",
    "SEARCH_ATTRIBUTES",
    "WAKE_SIGNAL",
    "WORKFLOW_TYPE",
    "decode",
    "from_failure",
    "plain",
    "terse",
    "to_failure",
    "undecodable",
    "whole",
]
