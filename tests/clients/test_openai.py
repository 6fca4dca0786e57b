"""The official SDK works against the real binary and a real model."""

import openai
import pytest

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture
def chat(client, model):
    def create(**fields):
        defaults = {"messages": QUESTION, "temperature": 0, "max_completion_tokens": 40}
        return client.chat.completions.create(model=model, **defaults | fields)

    return create


def test_the_model_is_listed(client, model):
    assert [listed.id for listed in client.models.list()] == [model]
    assert client.models.retrieve(model).object == "model"


def test_chat_answers(chat):
    reply = chat()
    (choice,) = reply.choices
    assert "Paris" in choice.message.content
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens


def test_a_chat_stream_equals_the_whole_reply(chat):
    whole = chat()
    *chunks, last = chat(stream=True, stream_options={"include_usage": True})
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert "".join(delta.content or "" for delta in deltas) == whole.choices[0].message.content
    assert [delta.role for delta in deltas if delta.role] == ["assistant"]
    assert last.choices == []
    assert last.usage.completion_tokens == whole.usage.completion_tokens


def test_the_stream_helper_rebuilds_every_choice(client, model):
    fields = {"model": model, "messages": QUESTION, "n": 2, "seed": 1, "temperature": 1}
    fields |= {"max_completion_tokens": 200, "stop": ["."], "logprobs": True, "top_logprobs": 2}
    whole = client.chat.completions.create(**fields)
    with client.chat.completions.stream(**fields) as stream:
        rebuilt = stream.get_final_completion()
    for streamed, expected in zip(rebuilt.choices, whole.choices, strict=True):
        assert streamed.message.content == expected.message.content
        assert streamed.message.role == "assistant"
        assert streamed.logprobs.content == expected.logprobs.content


def test_chat_logprobs_spell_the_reply(chat):
    reply = chat(logprobs=True, top_logprobs=3)
    (choice,) = reply.choices
    entries = choice.logprobs.content
    assert len(entries) == reply.usage.completion_tokens
    spelled = b"".join(bytes(entry.bytes) for entry in entries).decode()
    assert spelled == choice.message.content + "<|im_end|>"
    for entry in entries:
        assert len(entry.top_logprobs) == 3
        assert entry.top_logprobs[0].logprob == entry.logprob <= 0


def test_a_stop_string_cuts_the_reply(chat):
    text = chat().choices[0].message.content
    assert chat(stop="is Par").choices[0].message.content == text[: text.index("is Par")]


def test_a_seed_repeats_a_sample(chat):
    story = [{"role": "user", "content": "Tell me a story."}]
    texts = [
        chat(messages=story, temperature=1, seed=seed).choices[0].message.content
        for seed in (0, 0, 1)
    ]
    assert texts[0] == texts[1] != texts[2]


def test_what_load_generators_send_gives_the_length_they_ask_for(chat):
    extra = {"ignore_eos": True}
    reply = chat(max_tokens=30, max_completion_tokens=30, stop=None, extra_body=extra)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (30, "length")


def test_a_completion_stream_equals_the_whole_reply(client, lenient_client, model):
    fields = {"model": model, "prompt": "Once upon a time", "temperature": 0, "logprobs": 2}
    whole = client.completions.create(**fields)
    assert whole.usage.completion_tokens == len(whole.choices[0].logprobs.tokens) == 16
    chunks = lenient_client.completions.create(**fields, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.choices[0].text


def test_errors_become_the_matching_exceptions(chat):
    with pytest.raises(openai.UnprocessableEntityError) as error:
        chat(temperature=3)
    assert error.value.param == "temperature"

    with pytest.raises(openai.BadRequestError) as error:
        chat(messages=[{"role": "user", "content": "word " * 20_000}], stream=True)
    assert error.value.code == "context_length_exceeded"

    with pytest.raises(openai.BadRequestError, match="web_search_options"):
        chat(web_search_options={})
