import asyncio
import importlib
import sys

NAMES = [
    "history",
    "recovery",
    "steering",
    "watching",
    "decoding",
    "sandbox",
    "gateway",
    "peers",
    "crowd",
    "startup",
]

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark {name!r}. Choose from: {', '.join(NAMES)}.")
    print(f"\n## {name}", flush=True)
    asyncio.run(importlib.import_module(f"benchmarks.{name}").main())
