"""Another team's workflows. They run in Temporal's sandbox, on a worker with no plugin and no passthrough."""

from typing import Any

from temporalio import workflow

from outpost_temporal import OutpostError
from outpost_temporal.nexus import OutpostService, dispatch


@workflow.defn
class Typed:
    @workflow.run
    async def run(self, endpoint: str, options: dict[str, Any]) -> dict[str, Any]:
        try:
            result = await dispatch("Fix it.", endpoint=endpoint, **options)
        except OutpostError as error:
            return {
                "code": error.code,
                "message": error.message,
                "branch": error.result and error.result.branch,
            }
        return {"text": result.text, "branch": result.branch}


@workflow.defn
class Plain:
    @workflow.run
    async def run(self, endpoint: str, request: Any) -> dict[str, Any]:
        client = workflow.create_nexus_client(service=OutpostService, endpoint=endpoint)
        return await client.execute_operation(OutpostService.dispatch, request)
