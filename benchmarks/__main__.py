import asyncio
import importlib
import sys

NAMES = [
    "history",
    "recovery",
    "idle",
    "steering",
    "watching",
    "decoding",
    "sandbox",
    "setup",
    "gateway",
    "peers",
    "crowd",
    "startup",
    "actions",
]

ALONE = ["pods"]  # The Makefile runs it beside a cluster, which would disturb the others.

for name in sys.argv[1:] or NAMES:
    if name not in NAMES + ALONE:
        sys.exit(f"There is no benchmark {name!r}. Choose from: {', '.join(NAMES + ALONE)}.")
    print(f"\n## {name}", flush=True)
    asyncio.run(importlib.import_module(f"benchmarks.{name}").main())
