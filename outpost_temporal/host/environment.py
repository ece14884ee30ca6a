"""Preparing the environment of a dispatch whose commands run on the host."""

from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.sandbox.environment import keep_away
from outpost_temporal.workspace.checkouts import checkouts_of


async def prepare_environment(dispatch: LocalDispatch) -> list[str]:
    """Lead its commands to the clone wherever they would reach the user's checkout. Returns warnings."""
    if dispatch.processes.sandbox.isolated:
        return []
    path = dispatch.manifest.repository.path
    checkouts = await checkouts_of(path) if path else []
    warnings = await keep_away(dispatch.site, checkouts, dispatch.config.environment)
    # Node and uv look for these in the folders above the clone too.
    warnings += [
        f"The clone is inside {checkout}, so commands may find its {name}. Move state_dir out of the checkout."
        for checkout in checkouts
        for name in ("node_modules", ".venv")
        if dispatch.site.root.is_relative_to(checkout) and (checkout / name).exists()
    ]
    return [dispatch.mask(warning) for warning in warnings]
