"""A small ACP agent with no model. It asks to run each line of a prompt that begins with `run `, and then answers.

A line `stop REASON` sets the stop reason, and `exit` ends the process mid-answer. With `--sessions FILE` it keeps its
prompts there, and can load them again. Unlike most agents, it stops at a denial without a word.
"""

import json
import subprocess
import sys
from pathlib import Path

SESSION = "the-session"
OPTIONS = [
    {"optionId": kind, "kind": kind, "name": kind} for kind in ("allow_always", "allow_once", "reject_once")
]
STORE = Path(sys.argv[2]) if "--sessions" in sys.argv else None


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": SESSION, "update": {"sessionUpdate": kind, **fields}})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def run(command):
    call = {"toolCallId": command, "title": "Run", "kind": "execute", "rawInput": {"command": command}}
    update("tool_call", **call)
    params = {"sessionId": SESSION, "toolCall": {"toolCallId": command}, "options": OPTIONS}
    send(id="ask", method="session/request_permission", params=params)
    is_allowed = json.loads(input())["result"]["outcome"]["optionId"] == "allow_once"
    if is_allowed:
        subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    update("tool_call_update", toolCallId=command, status="completed" if is_allowed else "failed")
    return is_allowed


def prompt(text):
    reason = "end_turn"
    for line in text.splitlines():
        word, _, rest = line.partition(" ")
        if word == "run" and not run(rest):
            return reason
        if word == "stop":
            reason = rest
    say(f"Heard: {text}")
    if text == "exit":
        sys.exit(0)
    if STORE:
        with STORE.open("a") as file:
            print(json.dumps(text), file=file)
    return reason


for request in map(json.loads, sys.stdin):
    match request["method"]:
        case "initialize":
            result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": STORE is not None}}
        case "session/new":
            result = {"sessionId": SESSION}
        case "session/load":
            for earlier in STORE.read_text().splitlines():
                say(f"Heard: {json.loads(earlier)}")
            result = None
        case "session/prompt":
            result = {"stopReason": prompt(request["params"]["prompt"][0]["text"])}
        case _:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
            continue
    send(id=request["id"], result=result)
