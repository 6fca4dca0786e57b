"""The Messages API with Anthropic's SDK."""

import anthropic
import pytest
import scripted
from sdks import anthropic_client
from weather import ARGUMENTS, DEGREES, DESCRIPTION, KEY, NAME, QUESTION, REPORT, Place

TOOLS = [{"name": NAME, "description": DESCRIPTION, "input_schema": Place.model_json_schema()}]
ASKED = [{"role": "user", "content": QUESTION}]
USUAL = {"model": "any", "max_tokens": 64}


@pytest.fixture(scope="module")
def real(agent_server):
    with anthropic_client(agent_server, api_key=KEY) as client:
        yield client


@pytest.fixture(scope="module")
def thinker(scripted_server):
    with anthropic_client(scripted_server) as client:
        yield client


def whole(client, **fields):
    return client.messages.create(**USUAL | fields)


def streamed(client, **fields):
    with client.messages.stream(**USUAL | fields) as stream:
        return stream.get_final_message()


def beta(client, **fields):
    """This posts to `/v1/messages?beta=true`, as Claude Code does."""
    with client.beta.messages.stream(**USUAL | fields) as stream:
        return stream.get_final_message()


def with_result(reply):
    result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": REPORT}
    turn = {"role": "assistant", "content": reply.content}
    return [*ASKED, turn, {"role": "user", "content": [result]}]


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


@pytest.mark.parametrize("create", [whole, streamed, beta])
@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": NAME}])
def test_a_tool_loop(real, create, choice):
    choice = choice | {"disable_parallel_tool_use": True}
    first = create(real, messages=ASKED, tools=TOOLS, tool_choice=choice)
    (call,) = first.content
    assert (call.name, call.input, first.stop_reason) == (NAME, ARGUMENTS, "tool_use")

    second = create(real, messages=with_result(first), tools=TOOLS)
    (answer,) = second.content
    assert DEGREES in answer.text
    assert second.stop_reason == "end_turn"
    assert second.usage.cache_read_input_tokens >= prompt_tokens(first.usage) - 32


@pytest.mark.parametrize("create", [whole, streamed, beta])
def test_a_model_that_thinks_and_calls_by_itself(thinker, create):
    thinking = {"type": "enabled", "budget_tokens": 1024}
    fields = {"tools": TOOLS, "thinking": thinking, "max_tokens": 2048}
    first = create(thinker, messages=ASKED, **fields)
    thought, call = first.content
    assert (thought.thinking, call.input) == (scripted.THOUGHT, ARGUMENTS)
    assert thought.signature

    second = create(thinker, messages=with_result(first), **fields)
    assert [block.text for block in second.content] == [scripted.ANSWER]
    del first.content[0]
    forgetful = create(thinker, messages=with_result(first), **fields)
    assert prompt_tokens(forgetful.usage) < prompt_tokens(second.usage)


def test_counts_agree_from_the_first_event(real):
    fields = {"model": "any", "system": "Be brief.", "messages": ASKED, "tools": TOOLS}
    counted = real.messages.count_tokens(**fields).input_tokens
    assert prompt_tokens(whole(real, **fields, max_tokens=1).usage) == counted
    start, *_ = whole(real, **fields, max_tokens=1, stream=True)
    assert prompt_tokens(start.message.usage) == counted
    assert start.message.usage.input_tokens <= 32 < counted


@pytest.mark.parametrize("create", [whole, streamed])
def test_each_way_to_stop(real, create):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    text = create(real, messages=question).content[0].text
    stopped = create(real, messages=question, stop_sequences=["is Par"])
    assert stopped.content[0].text == text[: text.index("is Par")]
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "is Par")
    cut = create(real, messages=question, max_tokens=2)
    assert (cut.stop_reason, cut.usage.output_tokens) == ("max_tokens", 2)


def test_parse_gives_typed_output(real):
    question = [{"role": "user", "content": "Which city is the capital of France?"}]
    reply = real.messages.parse(**USUAL, messages=question, output_format=Place)
    assert reply.parsed_output == Place(**ARGUMENTS)


def test_errors_become_the_matching_exceptions(real):
    too_long = r"prompt is too long: \d+ tokens > 8192 maximum"
    with pytest.raises(anthropic.BadRequestError, match=too_long) as error:
        streamed(real, messages=[{"role": "user", "content": "word " * 20_000}])
    assert error.value.body["type"] == "error"
    assert error.value.body["error"]["type"] == "invalid_request_error"
    with pytest.raises(anthropic.BadRequestError, match="missing"):
        whole(real, messages=ASKED, tools=TOOLS, tool_choice={"type": "tool", "name": "missing"})


def test_the_key_works_in_either_header(agent_server):
    with anthropic_client(agent_server, auth_token=KEY) as client:
        assert whole(client, messages=ASKED, max_tokens=1).usage.output_tokens == 1
    with (
        anthropic_client(agent_server, api_key="wrong") as client,
        pytest.raises(anthropic.AuthenticationError) as error,
    ):
        whole(client, messages=ASKED)
    assert error.value.body["error"]["type"] == "authentication_error"
