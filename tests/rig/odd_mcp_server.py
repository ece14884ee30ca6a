"""An MCP server whose schema is valid, but not as vendors and Python want it. No SDK would write this one."""

import json
import sys

SCHEMA = {
    "type": "object",
    "anyOf": [
        {"properties": {"name": {"type": "string", "pattern": r"^\p{L}+$"}}, "required": ["name"]},
        {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
    ],
}


def answer(method, params):
    match method:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
            return {"result": {"protocolVersion": "2025-06-18", **about}}
        case "tools/list":
            return {"result": {"tools": [{"name": "find", "inputSchema": SCHEMA}]}}
        case "tools/call":
            content = [{"type": "text", "text": "Found."}]
            return {"result": {"content": content, "structuredContent": {"asked": params["arguments"]}}}
    return {"error": {"code": -32601, "message": "Method not found"}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
