"""The `outpost-temporal` command."""


def main() -> None:
    from outpost_temporal.cli.commands import app

    app(prog_name="outpost-temporal")
