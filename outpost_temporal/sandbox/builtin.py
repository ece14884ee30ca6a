"""The built-in sandboxes. They are plain data, so they can be written in a config file or a manifest."""

from typing import Annotated

from pydantic import Discriminator, Tag

from outpost_temporal.sandbox.docker import DockerSandbox
from outpost_temporal.sandbox.host import HostSandbox
from outpost_temporal.sandbox.kubernetes.sandbox import KubernetesSandbox
from outpost_temporal.sandbox.protocol import Sandbox


def _tag(sandbox: object) -> str:
    return f"<{sandbox.get('kind') if isinstance(sandbox, dict) else getattr(sandbox, 'kind', None)}>"


BuiltinSandbox = Annotated[
    Annotated[HostSandbox, Tag("<host>")]
    | Annotated[DockerSandbox, Tag("<docker>")]
    | Annotated[KubernetesSandbox, Tag("<kubernetes>")],
    Discriminator(
        _tag, custom_error_type="kind", custom_error_message='give kind = "host", "docker" or "kubernetes"'
    ),
]


def as_builtin(sandbox: Sandbox) -> BuiltinSandbox | None:
    """The sandbox, if its data says all about it. A user's own class does not, even if it extends one of these."""
    kinds = (HostSandbox, DockerSandbox, KubernetesSandbox)
    if isinstance(sandbox, kinds) and type(sandbox) in kinds:
        return sandbox
    return None
