"""The deployable worker. Run `python worker.py [CONFIG]`, and add your own workflows and activities here."""

import sys

from outpost_temporal import run_worker

if __name__ == "__main__":
    run_worker(sys.argv[1] if len(sys.argv) > 1 else "outpost.toml", workflows=[], activities=[])
