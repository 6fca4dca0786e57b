"""The conversations on which template_parity.py compares templates."""

import itertools
from typing import Any

Json = dict[str, Any]

AWKWARD = " \ta<b & é \"q\" 'r' \\n \\ {{ x }} {% y %} %s {} 日本語 🦙\r\n\x7f\u00a0\U000f0000\n\n"


def tool(name: str, description: str, required: list[str], **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def say(role: str, content: str | None, **fields: object) -> Json:
    return {"role": role, "content": content, **fields}


def call(number: int, name: str, **arguments: object) -> Json:
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(made: Json, content: str) -> Json:
    return say("tool", content, tool_call_id=made["id"], name=made["function"]["name"])


WEATHER = tool(
    "get_weather",
    "Get the weather.",
    ["city"],
    city={"type": "string", "description": "The city"},
    unit={"type": "string", "description": "The unit", "enum": ["celsius", "fahrenheit"]},
)
SEARCH = tool(
    "search",
    AWKWARD,
    ["query", "limit"],
    query={"description": AWKWARD, "type": "string", "maxLength": 65536},
    limit={"type": "integer", "description": "How many", "default": 10, "minimum": 1},
    score={"type": "number", "description": "Least score", "default": 1e-7},
    exact={"type": "boolean", "description": "Whole words", "default": False},
    tags={"type": "array", "description": "Tags", "items": {"type": "string"}},
    range={
        "type": "object",
        "description": "Years",
        "properties": {"to": {"type": "integer"}, "from": {"type": "integer"}},
        "required": ["from"],
    },
)
UNIONS = tool(
    "note",
    "Take a note.",
    [],
    text={"type": ["string", "null"], "description": "The text", "default": None},
    when={"anyOf": [{"type": "string"}, {"type": "number"}], "description": "The time"},
    kind={"oneOf": [{"const": "a"}, {"type": "string", "enum": ["b"]}], "description": "A kind"},
)
CLOCK = tool("get_time", "Get the time.", [])
TOOL_SETS = {
    "no tools": [],
    "one tool": [WEATHER],
    "three tools": [WEATHER, SEARCH, CLOCK],
    "union types": [WEATHER, UNIONS],
}

SYSTEM, QUESTION = say("system", "Be brief."), say("user", "Is it warm in Paris?")
ANSWER, FOLLOW_UP = say("assistant", "Yes, it is."), say("user", "And in Oslo?")
# Under both names, since we give a template the one that it reads and transformers does not.
THOUGHT = dict.fromkeys(["reasoning_content", "reasoning"], "I should look it up.")
PARIS, TIME = call(1, "get_weather", city="Paris"), call(2, "get_time")
FIND = call(
    3,
    "search",
    query=AWKWARD,
    limit=3,
    score=0.5,
    exact=True,
    tags=["é", "it's"],
    range={"to": None, "from": 1e16},
)
ONE_CALL = [QUESTION, say("assistant", None, tool_calls=[PARIS]), result(PARIS, "21 C")]
REASONED_CALL = [QUESTION, say("assistant", "", tool_calls=[PARIS], **THOUGHT), ONE_CALL[-1]]
CONVERSATIONS = {
    "one message": [QUESTION],
    "system": [SYSTEM, QUESTION],
    "several turns": [SYSTEM, QUESTION, ANSWER, FOLLOW_UP],
    "awkward characters": [say(role, AWKWARD) for role in ("system", "user", "assistant", "user")],
    "reasoning": [QUESTION, ANSWER | THOUGHT, FOLLOW_UP],
    "inline reasoning": [QUESTION, say("assistant", "<think>\nHm.\n</think>\n\nYes."), FOLLOW_UP],
    "null fields": [QUESTION, ANSWER | {"tool_calls": None, "reasoning_content": None}, FOLLOW_UP],
    "only reasoning": [QUESTION, say("assistant", None, **THOUGHT), FOLLOW_UP],
    "call": ONE_CALL,
    "call with reasoning": REASONED_CALL,
    "parallel calls": [
        SYSTEM,
        QUESTION,
        say("assistant", "Let me see.", tool_calls=[PARIS, TIME, FIND]),
        result(PARIS, '{"celsius": 21}'),
        result(TIME, ""),
        result(FIND, AWKWARD),
    ],
    "call, answer and question": [SYSTEM, *REASONED_CALL, ANSWER | THOUGHT, FOLLOW_UP],
    "closed": [QUESTION, ANSWER | THOUGHT],
    "continue": [QUESTION, say("assistant", "Yes, it ")],
}
VARIABLES = {
    "defaults": {},
    "thinking on": {"enable_thinking": True, "reasoning_effort": "high"},
    # FireFunction's template needs the last two.
    "thinking off": {"enable_thinking": False, "functions": "[]", "datetime": "Jan 1 2030"},
}


def cases() -> dict[str, Json]:
    """Every combination by name, in the form that examples/render.rs reads."""
    return {
        f"{title}, {tools}, {variables}": {
            "messages": CONVERSATIONS[title],
            "tools": TOOL_SETS[tools],
            "variables": VARIABLES[variables],
            "ending": title if title in ("closed", "continue") else "prompt",
        }
        for title, tools, variables in itertools.product(CONVERSATIONS, TOOL_SETS, VARIABLES)
    }
