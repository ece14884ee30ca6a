"""When to look at a process again: often while it is young or prints, and rarely while it is silent."""

import asyncio
import time
from collections.abc import AsyncIterator

from outpost_temporal.file_watch import wait_for

BUSY_TICK_S, QUIET_TICK_S = 0.05, 2.5
_QUIET_AFTER_S = 5


async def ticks(news: asyncio.Event, longest_s: float) -> AsyncIterator[float]:
    """Yield the seconds since the first tick: quickly at first, since most commands are short, and at once on `news`.

    A long gap between two ticks, as while a remote sandbox cannot be reached, counts as a short one.
    """
    elapsed_s, news_s, ticked_at = 0.0, 0.0, time.monotonic()
    while True:
        yield elapsed_s
        busy_s = min(BUSY_TICK_S, max(0.002, elapsed_s / 10))
        quiet_s = (elapsed_s - news_s - _QUIET_AFTER_S) / 10
        pause_s = min(longest_s, max(busy_s, quiet_s))
        has_news = await wait_for(news, pause_s)
        now = time.monotonic()
        elapsed_s, ticked_at = elapsed_s + min(now - ticked_at, pause_s + 1), now
        if has_news:
            news_s = elapsed_s
