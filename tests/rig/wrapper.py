"""A real agent CLI inside a shell script, so that a test can act just before it starts or after it exits."""

import shlex


def wrap(rig, cli, *, before=":", after=":"):
    """The path to give as the agent's `binary`."""
    script = rig.folder / f"wrapped-{cli.name}"
    lines = ["#!/bin/sh", before, f'{shlex.quote(str(cli.binary))} "$@"', "status=$?", after, "exit $status"]
    script.write_text("\n".join(lines) + "\n")
    script.chmod(0o755)
    return script
