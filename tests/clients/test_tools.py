"""Tool calls and reasoning on the chat route, with the official SDK."""

import json

import openai
import pytest
import scripted
from weather import ARGUMENTS, DEGREES, DESCRIPTION, FUNCTION, NAME, QUESTION, REPORT, Place

TOOLS = [{"type": "function", "function": FUNCTION}]
ASKED = [{"role": "user", "content": QUESTION}]


def result_of(call):
    return {"role": "tool", "tool_call_id": call.id, "content": REPORT}


def whole(client, **fields):
    return client.chat.completions.create(model="any", tools=TOOLS, **fields)


def streamed(client, **fields):
    tools = [openai.pydantic_function_tool(Place, name=NAME, description=DESCRIPTION)]
    fields |= {"tools": tools, "stream_options": {"include_usage": True}}
    with client.chat.completions.stream(model="any", **fields) as stream:
        return stream.get_final_completion()


@pytest.mark.parametrize("create", [whole, streamed])
@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": NAME}}])
def test_a_tool_loop(agent_client, create, choice):
    first = create(agent_client, messages=ASKED, tool_choice=choice, parallel_tool_calls=False)
    message = first.choices[0].message
    (call,) = message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == (NAME, ARGUMENTS)
    assert first.choices[0].finish_reason == "tool_calls"

    second = create(agent_client, messages=[*ASKED, message, result_of(call)])
    (answer,) = second.choices
    assert DEGREES in answer.message.content
    assert (answer.finish_reason, answer.message.tool_calls) == ("stop", None)
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens - 32


def test_parse_gives_typed_arguments(agent_client):
    tool = openai.pydantic_function_tool(Place, name=NAME, description=DESCRIPTION)
    reply = agent_client.chat.completions.parse(
        model="any", messages=ASKED, tools=[tool], tool_choice="required", parallel_tool_calls=False
    )
    assert reply.choices[0].message.tool_calls[0].function.parsed_arguments == Place(**ARGUMENTS)


@pytest.mark.parametrize("seed", range(4))
def test_even_random_calls_fit_the_schema(agent_client, seed):
    fields = {"tool_choice": "required", "parallel_tool_calls": False, "temperature": 2}
    (call,) = whole(agent_client, messages=ASKED, seed=seed, **fields).choices[0].message.tool_calls
    assert Place.model_validate_json(call.function.arguments).city


def test_a_call_that_was_cut_off_can_be_sent_back(agent_client):
    fields = {"messages": ASKED, "tool_choice": "required", "parallel_tool_calls": False}
    complete = whole(agent_client, **fields)
    for limit in reversed(range(complete.usage.completion_tokens)):
        (cut,) = whole(agent_client, **fields, max_completion_tokens=limit).choices
        (call,) = cut.message.tool_calls
        if not call.function.arguments.endswith("}"):
            break
    assert cut.finish_reason == "length"
    assert (
        complete.choices[0]
        .message.tool_calls[0]
        .function.arguments.startswith(call.function.arguments)
    )
    replay = whole(agent_client, messages=[*ASKED, cut.message, result_of(call)], max_tokens=1)
    assert replay.usage.prompt_tokens > complete.usage.prompt_tokens


def test_the_legacy_function_fields(agent_client):
    fields = {"model": "any", "functions": [FUNCTION]}
    create = agent_client.chat.completions.create
    (first,) = create(**fields, messages=ASKED, function_call={"name": NAME}).choices
    assert first.finish_reason == "function_call"
    assert json.loads(first.message.function_call.arguments) == ARGUMENTS
    result = {"role": "function", "name": NAME, "content": REPORT}
    second = create(**fields, messages=[*ASKED, first.message, result])
    assert DEGREES in second.choices[0].message.content


@pytest.mark.parametrize("create", [whole, streamed])
def test_a_model_that_thinks_and_calls_by_itself(scripted_client, create):
    first = create(scripted_client, messages=ASKED)
    message = first.choices[0].message
    (call,) = message.tool_calls
    assert (message.reasoning_content, message.content or None) == (scripted.THOUGHT, None)
    assert json.loads(call.function.arguments) == ARGUMENTS
    assert first.usage.completion_tokens_details.reasoning_tokens > 0

    history = [*ASKED, message, result_of(call)]
    second = create(scripted_client, messages=history, extra_body={"return_token_ids": True})
    answer = second.choices[0].message
    assert answer.content == scripted.ANSWER
    assert f"<think>{scripted.THOUGHT}</think><tool_call>" in answer.prompt_tokens


def test_tool_choice_none_stops_a_model_that_would_call(scripted_client):
    (choice,) = whole(scripted_client, messages=ASKED, tool_choice="none").choices
    assert choice.message.tool_calls is None
    assert "<tool_call>" not in (choice.message.content or "")
