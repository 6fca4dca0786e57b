"""The server agrees with transformers in float32, and with itself under load."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import TopPLogitsWarper

NEW_TOKENS = 32
# Of one logprob. The server keeps keys and values in 16 bits.
TOLERANCE = 0.05
PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):\n    ",
    "Café prices rose 12.5% in 2024 🙂, and 東京 was  no\texception:",
    "<|im_start|>user\nName three colours.<|im_end|>\n<|im_start|>assistant\n",
]
CONVERSATIONS = [
    [{"role": "user", "content": "Why is the sky blue?"}],
    [
        {"role": "system", "content": "Answer briefly."},
        {"role": "user", "content": "My name is Zoë."},
        {"role": "assistant", "content": "Hello, Zoë!"},
        {"role": "user", "content": "What is my name?"},
    ],
]
PASSAGE = (
    "The mill stood where the river narrowed, and for two centuries it ground the valley's wheat. "
    "When the railway came in 1867, cheaper flour came with it, and the wheel stopped within a "
    "decade. A retired engineer bought the ruin, measured every gear, and wrote a small program "
    "to check his sums:\n\nfor teeth in (12, 48, 96):\n    print(teeth, 96 / teeth)\n\n"
    "It took him eleven years. On Sundays the stones turn again, slowly, and visitors leave with "
    "a paper bag of flour that costs four times what the shop down the road would ask."
)


def greedy(reference, tokenizer, ids, **settings):
    inputs = torch.tensor([ids])
    settings = {"do_sample": False, "max_new_tokens": NEW_TOKENS} | settings
    output = reference.generate(inputs, attention_mask=torch.ones_like(inputs), **settings)
    return tokenizer.decode(output[0, len(ids) :], skip_special_tokens=True)


def logits(reference, ids):
    with torch.no_grad():
        return reference(torch.tensor([ids])).logits[0]


def echoed_scores(client, model, prompt):
    reply = client.completions.create(
        model=model, prompt=prompt, echo=True, logprobs=0, max_tokens=0
    )
    return reply.choices[0].logprobs


@pytest.mark.parametrize("prompt", PROMPTS)
def test_a_raw_prompt_has_the_same_ids(lenient_client, model, tokenizer, prompt):
    ids = tokenizer.encode(prompt)
    scores = echoed_scores(lenient_client, model, prompt)
    assert scores.tokens == [tokenizer.decode([token]) for token in ids]
    # Pieces of characters all print alike; only the same ids give the same scores.
    assert scores.token_logprobs == echoed_scores(lenient_client, model, ids).token_logprobs


@pytest.mark.parametrize("prompt", PROMPTS)
def test_a_raw_prompt_has_the_same_greedy_text(client, model, tokenizer, reference, prompt):
    reply = client.completions.create(
        model=model, prompt=prompt, temperature=0, max_tokens=NEW_TOKENS
    )
    assert reply.choices[0].text == greedy(reference, tokenizer, tokenizer.encode(prompt))


@pytest.mark.parametrize("messages", CONVERSATIONS)
def test_chat_has_the_same_ids_and_greedy_text(client, model, tokenizer, reference, messages):
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    fields = {"model": model, "temperature": 0, "max_tokens": NEW_TOKENS, "logprobs": True}
    reply = client.chat.completions.create(messages=messages, **fields)
    assert reply.usage.prompt_tokens == len(ids)
    # Chat has no echo, but only the same ids give the same scores.
    assert reply.choices == client.chat.completions.create(messages=ids, **fields).choices
    assert reply.choices[0].message.content == greedy(reference, tokenizer, ids)


def test_the_mean_logprob_error_is_small(lenient_client, model, tokenizer, reference):
    ids = tokenizer.encode(PASSAGE)
    expected = logits(reference, ids)[:-1].log_softmax(-1).gather(1, torch.tensor(ids)[1:, None])
    first, *scores = echoed_scores(lenient_client, model, PASSAGE).token_logprobs
    assert first is None
    assert len(scores) == len(expected)
    assert (torch.tensor(scores) - expected[:, 0]).abs().mean() < 0.01


@pytest.mark.parametrize("route", ["chat", "completions"])
def test_prompt_logprobs_have_the_same_scores_and_ranks(ask, complete, tokenizer, reference, route):
    fields = {"prompt_logprobs": 3, "return_token_ids": True, "max_tokens": 1}
    (choice,) = (ask if route == "chat" else complete)(PASSAGE, **fields).choices
    ids = (choice.message if route == "chat" else choice).prompt_token_ids
    first, *entries = choice.prompt_logprobs
    assert first is None
    expected = logits(reference, ids)[:-1].log_softmax(-1)
    for actual, entry, scores in zip(ids[1:], entries, expected, strict=True):
        ranks = {listed["rank"] for listed in entry.values()}
        assert ranks == {1, 2, 3, entry[str(actual)]["rank"]}
        for token, listed in entry.items():
            score = scores[int(token)].item()
            assert listed["logprob"] == pytest.approx(score, abs=TOLERANCE)
            assert listed["decoded_token"] == tokenizer.decode([int(token)])
            # Tokens that score nearly alike may change places.
            surely_better = (scores > score + TOLERANCE).sum()
            assert surely_better < listed["rank"] <= (scores > score - TOLERANCE).sum()


def test_scaled_and_normalised_logprobs_are_the_same(complete, tokenizer, reference):
    last = logits(reference, tokenizer.encode(PROMPTS[0]))[-1:]
    top = [tokenizer.decode([token]) for token in last[0].topk(10).indices]
    nucleus = TopPLogitsWarper(0.6)(None, last)
    assert 1 < nucleus.isfinite().sum() < len(top)
    for fields, processed in [
        ({"temperature": 1.6, "top_p": 0.6}, last),
        ({"temperature": 1.6, "temp_scaled_logprobs": True}, last / 1.6),
        ({"temperature": 1, "top_p": 0.6, "top_p_normalized_logprobs": True}, nucleus),
    ]:
        (choice,) = complete(PROMPTS[0], logprobs=10, max_tokens=1, seed=0, **fields).choices
        scores = [choice.logprobs.top_logprobs[0].get(token, -9999) for token in top]
        expected = processed[0].log_softmax(-1).topk(10).values.clamp(min=-9999)
        assert scores == pytest.approx(expected.tolist(), abs=TOLERANCE), fields


@pytest.mark.parametrize("field", ["bad_words", "logit_bias", "min_tokens", "repetition_penalty"])
def test_a_steered_reply_has_the_same_text(ask, tokenizer, reference, field):
    question, words = "What is the capital of France?", ["Paris", "capital of"]
    spellings = [tokenizer.encode(space + word) for word in words for space in ("", " ")]
    (rome,) = tokenizer.encode(" Rome")
    value, settings = {
        "bad_words": (words, {"bad_words_ids": spellings}),
        "logit_bias": ({str(rome): 12}, {"sequence_bias": [[[rome], 12.0]]}),
        "min_tokens": (12, {"min_new_tokens": 12}),
        "repetition_penalty": (1.8, {"repetition_penalty": 1.8}),
    }[field]
    message = (
        ask(question, max_tokens=16, return_token_ids=True, **{field: value}).choices[0].message
    )
    assert message.content != ask(question, max_tokens=16).choices[0].message.content
    ids = message.prompt_token_ids
    assert message.content == greedy(reference, tokenizer, ids, max_new_tokens=16, **settings)


@pytest.mark.parametrize("country", ["France", "Italy"])
def test_a_mask_renormalises_the_same_scores(ask, tokenizer, reference, country):
    cities = ["Berlin", "Paris", "Rome"]
    fields = {"logprobs": True, "top_logprobs": 20, "return_token_ids": True}
    (choice,) = ask(f"What is the capital of {country}?", guided_choice=cities, **fields).choices
    vocabulary = tokenizer.get_vocab()
    starts = [it for it in vocabulary if any(city.startswith(it) for city in cities)]
    last = logits(reference, choice.message.prompt_token_ids)[-1]
    scores = last[[vocabulary[start] for start in starts]].log_softmax(-1).tolist()
    expected = dict(zip(starts, scores, strict=True))
    listed = choice.logprobs.content[0].top_logprobs
    possible = {it.token: it.logprob for it in listed if it.logprob > -9999}
    assert possible == pytest.approx(expected, abs=TOLERANCE)
    assert choice.message.content.startswith(max(expected, key=expected.get))


@pytest.mark.parametrize(
    "options",
    [
        {"add_generation_prompt": False},
        {"add_generation_prompt": False, "continue_final_message": True},
        {
            "add_generation_prompt": True,
            "chat_template": "{% for m in messages %}{{ m.role | upper }}{{ mark }} "
            "{{ m.content | tojson }}{{ eos_token }}\n{% endfor %}ASSISTANT{{ mark }}",
        },
    ],
)
def test_template_options_give_the_same_prompt(client, server, model, tokenizer, options):
    messages = CONVERSATIONS[1][:3]
    text = tokenizer.apply_chat_template(messages, tokenize=False, mark=":", **options)
    fields = options | {"chat_template_kwargs": {"mark": ":"}}
    reply = client.chat.completions.create(
        model=model, messages=messages, max_tokens=1, extra_body=fields | {"return_token_ids": True}
    )
    message = reply.choices[0].message
    assert (message.prompt_tokens, message.prompt_token_ids) == (text, tokenizer.encode(text))
    tokenized = server.post("/tokenize", fields | {"messages": messages})
    assert tokenized["tokens"] == message.prompt_token_ids


@pytest.mark.parametrize("prompt", PROMPTS)
def test_the_tokenizer_routes_give_the_same_ids_and_text(server, tokenizer, prompt):
    ids = tokenizer.encode(prompt)
    assert server.post("/tokenize", {"prompt": prompt})["tokens"] == ids
    assert server.post("/extras/tokenize", {"input": prompt}) == {"tokens": ids}
    assert server.post("/extras/tokenize/count", {"input": prompt}) == {"count": len(ids)}
    assert server.post("/detokenize", {"tokens": ids}) == {"prompt": tokenizer.decode(ids)}
    plain = tokenizer.decode(ids, skip_special_tokens=True)
    assert server.post("/extras/detokenize", {"tokens": ids}) == {"text": plain}


def test_concurrent_requests_give_the_logprobs_of_lone_ones(lenient_client, model):
    def outcome(number):
        # An echo is scored anew each time, so prefill shares steps even when the cache is warm.
        (choice,) = lenient_client.completions.create(
            model=model,
            prompt=PASSAGE[number * 20 : number * 60 + 30],
            echo=True,
            logprobs=3,
            seed=number,
            max_tokens=8 + 2 * number,
        ).choices
        return choice.text, choice.logprobs, choice.finish_reason

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(outcome, range(8)))
    assert together == [outcome(number) for number in range(8)]
