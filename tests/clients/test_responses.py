"""The Responses API with the official SDK, over HTTP, server-sent events and WebSocket."""

import json

import openai
import pydantic
import pytest
import scripted
from openai.types.responses import ResponsesServerEvent
from weather import ARGUMENTS, DEGREES, DESCRIPTION, FUNCTION, NAME, QUESTION, REPORT, Place

TOOLS = [{"type": "function", "strict": True, **FUNCTION}]
ASKED = [{"role": "user", "content": QUESTION}]
ONE_CALL = {"tool_choice": "required", "parallel_tool_calls": False}
EVENT = pydantic.TypeAdapter(ResponsesServerEvent)
ENDS = ("response.completed", "response.incomplete", "response.failed", "error")


def result_of(call):
    return {"type": "function_call_output", "call_id": call.call_id, "output": REPORT}


def folded(events):
    """The response at the end of these events, which must agree with it."""
    response = events[-1].response
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.type for event in events[:2]] == ["response.created", "response.in_progress"]
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert [item.id for item in done] == [item.id for item in response.output]

    def joined(kind):
        return "".join(event.delta for event in events if event.type == f"response.{kind}.delta")

    assert joined("output_text") == response.output_text
    calls = [item for item in response.output if item.type == "function_call"]
    assert joined("function_call_arguments") == "".join(call.arguments for call in calls)
    return response


def exchange(connection, **fields):
    """The events of one request. The SDK does not validate frames, so this does."""
    connection.send({"type": "response.create", "model": "any", **fields})
    events = [EVENT.validate_json(connection.recv_bytes())]
    while events[-1].type not in ENDS:
        events.append(EVENT.validate_json(connection.recv_bytes()))
    return events


def whole(client, **fields):
    return client.responses.create(model="any", **fields)


def streamed(client, **fields):
    return folded(list(client.responses.create(model="any", stream=True, **fields)))


def with_helper(client, **fields):
    with client.responses.stream(model="any", **fields) as stream:
        return stream.get_final_response()


def over_websocket(client, **fields):
    with client.responses.connect() as connection:
        return folded(exchange(connection, **fields))


TRANSPORTS = [whole, streamed, with_helper, over_websocket]


@pytest.mark.parametrize("create", TRANSPORTS)
def test_a_tool_loop(agent_client, create):
    first = create(agent_client, input=QUESTION, tools=TOOLS, **ONE_CALL)
    (call,) = first.output
    assert (call.name, json.loads(call.arguments)) == (NAME, ARGUMENTS)

    result = result_of(call)
    stored = create(agent_client, input=[result], tools=TOOLS, previous_response_id=first.id)
    assert DEGREES in stored.output_text
    assert (stored.status, stored.previous_response_id) == ("completed", first.id)
    assert stored.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens - 32

    replayed = create(agent_client, input=[*ASKED, call.to_dict(), result], tools=TOOLS)
    assert replayed.output_text == stored.output_text
    assert replayed.usage.input_tokens == stored.usage.input_tokens


@pytest.mark.parametrize("create", TRANSPORTS)
def test_a_model_that_thinks_and_calls_by_itself(scripted_client, create):
    first = create(scripted_client, input=QUESTION, tools=TOOLS)
    thought, call = first.output
    assert [part.text for part in thought.content] == [scripted.THOUGHT]
    assert json.loads(call.arguments) == ARGUMENTS
    assert first.usage.output_tokens_details.reasoning_tokens > 0

    rest = [call.to_dict(), result_of(call)]
    second = create(scripted_client, input=[*ASKED, thought.to_dict(), *rest], tools=TOOLS)
    assert second.output_text == scripted.ANSWER
    forgetful = create(scripted_client, input=[*ASKED, *rest], tools=TOOLS)
    assert forgetful.usage.input_tokens < second.usage.input_tokens


def test_parse_gives_typed_text_and_arguments(agent_client):
    parse, question = agent_client.responses.parse, "Which city is the capital of France?"
    assert parse(model="any", input=question, text_format=Place).output_parsed == Place(**ARGUMENTS)
    tool = openai.pydantic_function_tool(Place, name=NAME, description=DESCRIPTION)
    (call,) = parse(model="any", input=QUESTION, tools=[tool], **ONE_CALL).output
    assert call.parsed_arguments == Place(**ARGUMENTS)


def test_the_answer_is_that_of_the_chat_route(agent_client):
    response = whole(agent_client, instructions="Be brief.", input="Hello!")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello!"}]
    chat = agent_client.chat.completions.create(model="any", messages=messages)
    assert response.output_text == chat.choices[0].message.content
    assert response.usage.total_tokens == chat.usage.total_tokens


@pytest.mark.parametrize("create", [whole, streamed, over_websocket])
def test_reaching_the_limit_is_incomplete(agent_client, create):
    response = create(agent_client, input="Tell me a story.", max_output_tokens=16)
    assert (response.status, response.usage.output_tokens) == ("incomplete", 16)
    assert response.incomplete_details.reason == "max_output_tokens"


def test_a_response_is_kept_until_it_is_deleted(scripted_client):
    responses = scripted_client.responses
    response = whole(scripted_client, input=QUESTION, tools=TOOLS)
    assert responses.retrieve(response.id).to_dict() == response.to_dict()
    responses.delete(response.id)
    for gone in (responses.retrieve, responses.delete):
        with pytest.raises(openai.NotFoundError):
            gone(response.id)
    with pytest.raises(openai.BadRequestError) as error:
        whole(scripted_client, input="Go on.", previous_response_id=response.id)
    assert error.value.param == "previous_response_id"


def test_a_socket_outlives_an_error_and_can_prefill(agent_client):
    fields = {"input": "Count to ten. " * 20, "store": False}
    with agent_client.responses.connect() as connection:
        (error,) = exchange(connection, input="Hi", previous_response_id="resp_unknown")
        assert error.type == "error"
        warmed = folded(exchange(connection, **fields, generate=False))
        assert warmed.output == []
        fields |= {"input": "Go.", "previous_response_id": warmed.id, "max_output_tokens": 16}
        usage = folded(exchange(connection, **fields)).usage
    assert usage.input_tokens_details.cached_tokens >= warmed.usage.input_tokens - 32 > 32


def test_errors_become_the_matching_exceptions(agent_client):
    with pytest.raises(openai.UnprocessableEntityError) as error:
        whole(agent_client, input="Hi", temperature=3)
    assert error.value.param == "temperature"
    with pytest.raises(openai.BadRequestError, match="maximum context length is 8192") as error:
        streamed(agent_client, input="word " * 20_000)
    assert error.value.code == "context_length_exceeded"
