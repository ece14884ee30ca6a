"""What a dispatch leaves in Temporal, on disk and in the process table, read from outside the worker."""

import gzip
from contextlib import suppress

import psutil


async def history_events(rig, run):
    return [event for history in await rig.histories(run) for event in history.events]


async def most_attempts(rig, run):
    """The highest attempt of any of the dispatch's activities. It is 1 if Temporal retried none."""
    events = await history_events(rig, run)
    return max(event.activity_task_started_event_attributes.attempt for event in events)


def files_holding(folder, *texts):
    """The files under a folder that hold any of the texts. Gzip archives are unpacked first."""
    found = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # A running dispatch removes its temporary files.
            content = path.read_bytes() if path.is_file() else b""
            if content.startswith(b"\x1f\x8b"):
                content = gzip.decompress(content)
            if any(text.encode() in content for text in texts):
                found.append(path)
    return found


def processes_with_argument(text):
    """The machine's live processes, those in containers included, whose command line holds the text."""
    processes = psutil.process_iter(["cmdline"])
    return [process for process in processes if text in " ".join(process.info["cmdline"] or ())]
