"""Calling a tool without a model, a worker or a server."""

import json
import shutil
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path

from outpost_temporal.domain.secrets import Masker
from outpost_temporal.harness.tool import Tool, ToolContext
from outpost_temporal.harness.tool_schemas import with_nested_json_decoded
from outpost_temporal.sandbox.access import SandboxAccess
from outpost_temporal.sandbox.host import HostSandbox
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.sandbox.protocol import Site


async def call_tool(
    tool: Tool,
    input: Mapping[str, object] = {},
    *,
    workspace: Path | str | None = None,
    metadata: Mapping[str, str] = {},
) -> str:
    """Validate `input` as a model's would be, run the tool on the host, and return what it tells the model.

    It works in the folder `workspace` itself, or else in an empty one. What the tool raises is raised.
    """
    with tempfile.TemporaryDirectory() as folder:
        site = Site(f"test-{uuid.uuid4().hex}", Path(folder))
        if workspace is not None:
            site.workspace.symlink_to(Path(workspace).resolve(strict=True))
        processes = Processes(HostSandbox(), site, orphan_s=5)
        await processes.install()
        sandbox = SandboxAccess(
            processes,
            "call",
            dict,
            Masker(),
            tool.traits.timeout_s or 300,
            "bash" if shutil.which("bash") else "sh",
        )
        try:
            context = ToolContext(
                sandbox, "test", f"{site.name}/call", metadata, "scripted", sees_images=True
            )
            arguments = with_nested_json_decoded(json.dumps(dict(input)), tool.spec.schema)
            return await tool.run(tool.bind(arguments), context)
        finally:
            await processes.stop()
