"""How long a model's server asks its client to wait."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

LONGEST_RETRY_AFTER_S = 120
"""A longer wait is a quota, which shows in `status` and obeys `on_quota`."""


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) / per_second):
                return max(0.0, seconds)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0.0, mktime_tz(date) - time.time())
    return None
