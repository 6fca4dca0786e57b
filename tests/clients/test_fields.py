"""The effect of each further request field, seen through the official SDK."""

from statistics import mean

import openai
import pytest

FRANCE = "What is the capital of France?"
STORY = "Tell me a story."
OPENING = "Once upon a time"


def text_of(reply):
    return reply.choices[0].message.content


def deltas_of(chunks):
    return [choice.delta for chunk in chunks for choice in chunk.choices]


def test_choices_are_indexed_by_prompt_and_count_it_once(complete, tokenizer):
    prompts = [OPENING, "The recipe needs"]
    fields = {"n": 3, "temperature": 1, "seed": 5, "max_tokens": 8, "ignore_eos": True}
    reply = complete(prompts, return_token_ids=True, **fields)
    assert [choice.index for choice in reply.choices] == list(range(6))
    assert [choice.prompt_tokens for choice in reply.choices] == [prompts[0]] * 3 + [prompts[1]] * 3
    assert len({choice.text for choice in reply.choices}) == 6
    assert reply.usage.prompt_tokens == sum(len(tokenizer.encode(prompt)) for prompt in prompts)
    assert reply.usage.completion_tokens == 6 * 8


def test_best_of_keeps_the_choices_with_the_best_mean_logprob(complete):
    fields = {"temperature": 1, "seed": 3, "max_tokens": 8}
    drawn = complete(OPENING, n=6, logprobs=0, **fields).choices
    ranked = sorted(drawn, key=lambda choice: -mean(choice.logprobs.token_logprobs))
    assert ranked[:2] != drawn[:2]
    best = complete(OPENING, n=2, best_of=6, **fields).choices
    assert [choice.text for choice in best] == [choice.text for choice in ranked[:2]]
    assert [(choice.index, choice.logprobs) for choice in best] == [(0, None), (1, None)]


def test_returned_ids_spell_the_prompt_and_the_reply(ask, tokenizer):
    reply = ask(FRANCE, return_token_ids=True)
    message = reply.choices[0].message
    assert tokenizer.decode(message.prompt_token_ids) == message.prompt_tokens
    assert len(message.prompt_token_ids) == reply.usage.prompt_tokens
    assert tokenizer.decode(message.completion_token_ids) == message.content + tokenizer.eos_token
    assert message.completion_tokens.startswith(message.content)

    deltas = [it.model_dump() for it in deltas_of(ask(FRANCE, return_token_ids=True, stream=True))]
    prompts = [delta["prompt_token_ids"] for delta in deltas if delta.get("prompt_token_ids")]
    assert prompts == [message.prompt_token_ids]
    streamed = [token for delta in deltas for token in delta.get("completion_token_ids") or []]
    assert streamed == message.completion_token_ids


def test_a_reply_resumes_from_its_ids(ask):
    whole = ask(STORY, max_tokens=20)
    start = ask(STORY, max_tokens=7, return_token_ids=True)
    rest = ask(
        STORY, max_tokens=13, completion_token_ids=start.choices[0].message.completion_token_ids
    )
    assert text_of(start) + text_of(rest) == text_of(whole)
    assert rest.usage.prompt_tokens == whole.usage.prompt_tokens + 7


def test_ids_and_raw_text_bypass_the_template(ask, complete, tokenizer):
    expected = complete(OPENING, max_tokens=8).choices[0].text
    ids = tokenizer.encode(OPENING)
    assert text_of(ask(OPENING, disable_chat_template=True, max_tokens=8)) == expected
    assert text_of(ask(FRANCE, prompt_token_ids=ids, max_tokens=8)) == expected
    assert complete(FRANCE, prompt_token_ids=ids, max_tokens=8).choices[0].text == expected


def test_every_way_to_ban_a_token_gives_the_same_reply(ask, tokenizer):
    (paris,) = tokenizer.encode(" Paris")
    banned = text_of(ask(FRANCE, bad_words_token_ids=[paris]))
    assert " Paris" in text_of(ask(FRANCE))
    assert " Paris" not in banned
    for fields in [
        {"logit_bias": {str(paris): -100}},
        {"logit_bias": {" Paris": -100}, "logit_bias_type": "tokens"},
        {"logits_processors_args": {"logit_bias": {str(paris): -100}}},
        {"metadata": {"bad_words_token_ids": [paris]}},
    ]:
        assert text_of(ask(FRANCE, **fields)) == banned, fields


def test_a_bias_changes_the_token_and_not_its_logprob(ask, tokenizer):
    (rome,) = tokenizer.encode(" Rome")
    fields = {"max_tokens": 1, "logprobs": True, "top_logprobs": 2}
    (plain,) = ask(FRANCE, **fields).choices[0].logprobs.content
    (biased,) = ask(FRANCE, logit_bias={str(rome): 100}, **fields).choices[0].logprobs.content
    assert biased.token == " Rome"
    assert biased.top_logprobs == plain.top_logprobs
    assert biased.logprob < plain.top_logprobs[-1].logprob


def test_a_stop_string_can_be_kept_or_put_off(complete):
    counting = "1, 2, 3,"
    assert complete(counting, stop=",").choices[0].text == " 4"
    assert complete(counting, stop=",", include_stop_str_in_output=True).choices[0].text == " 4,"
    assert complete(counting, stop=",", min_tokens=4).choices[0].text == " 4, 5"


@pytest.mark.parametrize("mode", [1, 2])
def test_mirostat_follows_its_target_surprise(complete, mode):
    def surprise(tau):
        fields = {"temperature": 1, "seed": 0, "max_tokens": 32, "ignore_eos": True, "logprobs": 0}
        reply = complete(OPENING, n=2, mirostat_mode=mode, mirostat_tau=tau, **fields)
        return -mean(score for it in reply.choices for score in it.logprobs.token_logprobs)

    assert surprise(1) + 0.5 < surprise(8)


def test_tokens_are_merged_into_fewer_deltas(ask, tokenizer):
    whole = ask(STORY, max_tokens=10, return_token_ids=True).choices[0].message
    ids = whole.completion_token_ids
    deltas = deltas_of(ask(STORY, max_tokens=10, max_streaming_response_tokens=4, stream=True))
    expected = [tokenizer.decode(ids[start : start + 4]) for start in (0, 4, 8)]
    assert [delta.content for delta in deltas if delta.content] == expected


def test_prompt_logprobs_are_streamed_once(ask):
    fields = {"prompt_logprobs": 1, "max_tokens": 4}
    first, *later = (chunk.choices[0] for chunk in ask(FRANCE, stream=True, **fields))
    assert first.prompt_logprobs == ask(FRANCE, **fields).choices[0].prompt_logprobs
    assert {choice.model_dump().get("prompt_logprobs") for choice in later} == {None}


def test_token_text_can_be_left_out(ask):
    fields = {"logprobs": True, "top_logprobs": 1, "prompt_logprobs": 0, "max_tokens": 3}
    (choice,) = ask(FRANCE, include_logprobs_decode_token=False, **fields).choices
    assert [(it.token, it.top_logprobs[0].token) for it in choice.logprobs.content] == [
        ("", "")
    ] * 3
    listed = [token for entry in choice.prompt_logprobs[1:] for token in entry.values()]
    assert {token["decoded_token"] for token in listed} == {None}


def test_a_stream_carries_running_usage_and_ordered_times(ask):
    options = {"continuous_usage_stats": True}
    *chunks, _ = ask(STORY, max_tokens=5, stream=True, stream_options=options, collect_metrics=True)
    counts = [chunk.usage.completion_tokens for chunk in chunks if chunk.choices[0].delta.content]
    assert counts == [1, 2, 3, 4, 5]
    arrivals = [chunk.choices[0].arrival_time for chunk in chunks]
    assert arrivals == sorted(arrivals)
    stages = ["arrival", "inference_start", "engine_recv_first_token", "engine_recv_latest_token"]
    for chunk in chunks:
        times = [chunk.metrics[f"{stage}_time"] for stage in stages]
        assert times == sorted(times)


def test_request_ids_come_back(client, model):
    reply = client.completions.with_raw_response.create(
        model=model,
        prompt=OPENING,
        max_tokens=1,
        extra_headers={"X-Request-ID": "trace-7"},
        extra_body={"request_id": "order-12"},
    )
    assert (reply.request_id, reply.parse().id) == ("trace-7", "cmpl-order-12")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"best_of": 3, "stream": True}, "best_of"),
        ({"suffix": "the end."}, "suffix"),
        ({"bad_words_token_ids": [99999999]}, "bad_words_token_ids"),
        ({"logit_bias": {"99999999": 1}}, "logit_bias"),
        ({"prompt_token_ids": [99999999]}, "prompt_token_ids"),
        ({"logits_processors_args": {"unheard_of": 1}}, "logits_processors_args"),
    ],
)
def test_a_refusal_names_its_field(complete, fields, param):
    with pytest.raises((openai.BadRequestError, openai.UnprocessableEntityError)) as error:
        complete(OPENING, **fields)
    assert error.value.param.startswith(param)
