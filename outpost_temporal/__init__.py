"""Run coding agents durably on Temporal."""

from typing import TYPE_CHECKING

from outpost_temporal.lazy import import_on_use

if TYPE_CHECKING:
    from outpost_temporal import events, messages, tools
    from outpost_temporal.adapters import Acp, ClaudeCode, Codex, Copilot, GeminiCli, OpenCode
    from outpost_temporal.agents.agent import Agent
    from outpost_temporal.agents.cli_tool import CliTool
    from outpost_temporal.agents.pricing import Price
    from outpost_temporal.client import Outpost, Run
    from outpost_temporal.domain.budget import Budget, Cap, Pool
    from outpost_temporal.domain.errors import OutpostError, ToolError
    from outpost_temporal.domain.model import Model
    from outpost_temporal.domain.plan import Limits, ToolExecution
    from outpost_temporal.domain.pull_request import PullRequest
    from outpost_temporal.domain.request import Branch, Continuation, Request
    from outpost_temporal.domain.result import Result, Status
    from outpost_temporal.domain.usage import Tokens, Usage
    from outpost_temporal.harness.context import Crowded, ShortenResults, Summarize
    from outpost_temporal.harness.harness import Harness, Subagent
    from outpost_temporal.harness.hooks import Deny, Hooks, Rewrite
    from outpost_temporal.harness.mcp import McpServer
    from outpost_temporal.harness.permissions import Permissions, Rule
    from outpost_temporal.harness.providers import Anthropic, OpenAI, OpenAIResponses
    from outpost_temporal.harness.routing import Routing
    from outpost_temporal.harness.skills import FromRepository, Skill
    from outpost_temporal.harness.tool import ToolContext, tool
    from outpost_temporal.plugin import OutpostPlugin
    from outpost_temporal.pull_requests import PullRequestRun
    from outpost_temporal.sandbox.docker import DockerSandbox
    from outpost_temporal.sandbox.host import HostSandbox
    from outpost_temporal.sandbox.kubernetes.sandbox import KubernetesSandbox
    from outpost_temporal.serve import run_worker
    from outpost_temporal.workspace.repository import Repository

__all__ = [
    "Acp",
    "Agent",
    "Anthropic",
    "Branch",
    "Budget",
    "Cap",
    "ClaudeCode",
    "CliTool",
    "Codex",
    "Continuation",
    "Copilot",
    "Crowded",
    "Deny",
    "DockerSandbox",
    "FromRepository",
    "GeminiCli",
    "Harness",
    "Hooks",
    "HostSandbox",
    "KubernetesSandbox",
    "Limits",
    "McpServer",
    "Model",
    "OpenAI",
    "OpenAIResponses",
    "OpenCode",
    "Outpost",
    "OutpostError",
    "OutpostPlugin",
    "Permissions",
    "Pool",
    "Price",
    "PullRequest",
    "PullRequestRun",
    "Repository",
    "Request",
    "Result",
    "Rewrite",
    "Routing",
    "Rule",
    "Run",
    "ShortenResults",
    "Skill",
    "Status",
    "Subagent",
    "Summarize",
    "Tokens",
    "ToolContext",
    "ToolError",
    "ToolExecution",
    "Usage",
    "events",
    "messages",
    "run_worker",
    "tool",
    "tools",
]

if not TYPE_CHECKING:
    __getattr__ = import_on_use(__name__)
