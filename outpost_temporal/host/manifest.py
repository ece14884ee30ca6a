"""The file that makes a folder a dispatch's."""

from pathlib import Path
from typing import Literal

from outpost_temporal.domain.calls import Address
from outpost_temporal.domain.plan import Carried, Plan
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.request import Options
from outpost_temporal.domain.values import Value
from outpost_temporal.sandbox.builtin import BuiltinSandbox
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.source import Base

MANIFEST = "manifest.json"


class Manifest(Value):
    """All that it takes to save a dispatch's work and clean up, even if the config has changed since."""

    version: Literal[1, 2] = 1
    """2 for a dispatch with guards. 0.1.0 cannot read that, so its sweep leaves the dispatch alone."""
    address: Address
    dispatch_id: str
    first_run_id: str
    plan: Plan
    options: Options
    repository: Repository
    base: Base
    carried: Carried = added(Carried())
    borrowed: tuple[Path, ...]
    """The object folders of the source repository, which the clone reads in place."""
    sandbox: BuiltinSandbox | None
    """None for a sandbox of the user's own, which is code and cannot be stored."""
