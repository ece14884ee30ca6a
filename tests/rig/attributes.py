from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest


async def register_attributes(client):
    """As an operator would. Use a server of the test's own, since the shared one is to have none."""
    names = ("OutpostAgent", "OutpostRepository", "OutpostPhase")
    keywords = dict.fromkeys(names, IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD)
    await client.operator_service.add_search_attributes(
        AddSearchAttributesRequest(namespace=client.namespace, search_attributes=keywords)
    )
