"""How a CLI agent signs in, and so who pays."""

from dataclasses import dataclass

from outpost_temporal.adapters.contract import Adapter, Auth
from outpost_temporal.domain.errors import OutpostError


@dataclass(frozen=True)
class Credentials:
    auth: Auth
    variable: str | None
    """The worker's variable that holds the secret, if there is one."""

    @property
    def private_home(self) -> bool:
        """A login is used in place. A copy would break it: its refresh token can be used only once."""
        return self.auth != "login"


def credentials(adapter: Adapter, *, isolated: bool) -> Credentials:
    chosen, named = adapter.options.auth, adapter.options.api_key_env
    brings_own_home = not adapter.key_variables and (adapter.has("home_files") or adapter.conversation_paths)
    needs_key = isolated or named is not None or brings_own_home or not adapter.can_log_in
    auth = chosen or ("api_key" if needs_key else "login")
    if auth == "login" and not adapter.can_log_in:
        raise OutpostError(
            "configuration", f"{adapter.name} cannot use your own login. Remove `auth`, and give it a key."
        )
    if auth == "login" and isolated:
        raise OutpostError(
            "configuration", 'A login is never copied into a sandbox. Use auth = "api_key" or "token".'
        )
    if auth == "login" and named is not None:
        raise OutpostError("configuration", 'auth = "login" uses no api_key_env. Remove one of them.')
    if (
        auth == "login"
        and adapter.options.permissions
        and adapter.oversight
        and adapter.oversight.needs_private_home
    ):
        raise OutpostError(
            "configuration",
            f"With a login, your own settings of {adapter.name} could overrule its permissions. "
            'Use auth = "api_key" or "token".',
        )
    if auth == "token" and not named and "token" not in adapter.key_variables:
        raise OutpostError(
            "configuration", f"{adapter.name} has no usual token. Name its variable in api_key_env."
        )
    return Credentials(auth, adapter.key_variables.get(auth) if named is None else named or None)
