"""Whether the namespace has Outpost's search attributes. To set one that it lacks would wedge a workflow."""

from temporalio.client import Client
from temporalio.service import RPCError

from outpost_temporal import wire


async def is_searchable(client: Client) -> bool:
    """A query is asked, since listing the attributes takes an operator's rights."""
    try:
        await client.count_workflows(" AND ".join(f'{key.name} = "?"' for key in wire.SEARCH_ATTRIBUTES))
    except RPCError:
        return False
    return True
