"""How long the installed command takes to show its help."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.bench import report

SAMPLES = 10


async def main():
    median = statistics.median(_help_s() for _ in range(SAMPLES))
    report(f"`outpost-temporal --help`, median of {SAMPLES}", median, "s", at_most=0.3)


def _help_s():
    command = Path(sys.executable).with_name("outpost-temporal")
    began = time.monotonic()
    subprocess.run([command, "--help"], check=True, capture_output=True)
    return time.monotonic() - began
