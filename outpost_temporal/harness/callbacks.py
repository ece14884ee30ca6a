"""Calling the user's functions."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

# Apart from the event loop's few default threads, which slow functions would take from the store.
_THREADS = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="outpost-user")


async def invoke(function: Callable[..., Any], /, *arguments: object, **keywords: object) -> Any:
    """Await it if it is async, and otherwise run it in a thread."""
    call = partial(function, *arguments, **keywords)
    if inspect.iscoroutinefunction(function):
        return await call()
    output = await asyncio.get_running_loop().run_in_executor(_THREADS, copy_context().run, call)
    return await output if inspect.isawaitable(output) else output


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)
