"""The deployable worker. Run `python worker.py [CONFIG]`, and add your own workflows and activities here."""

import sys

from activities.github import open_pull_request
from outpost_temporal import run_worker
from workflows.fan_out import FanOut
from workflows.fix_until_green import FixUntilGreen

if __name__ == "__main__":
    run_worker(
        sys.argv[1] if len(sys.argv) > 1 else "outpost.toml",
        workflows=[FixUntilGreen, FanOut],
        activities=[open_pull_request],
    )
