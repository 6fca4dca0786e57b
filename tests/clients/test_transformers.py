"""The server agrees with transformers in float32, and with itself under load."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NEW_TOKENS = 32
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


@pytest.fixture(scope="module")
def tokenizer(repository):
    return AutoTokenizer.from_pretrained(repository)


@pytest.fixture(scope="module")
def reference(repository):
    return AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32).eval()


def greedy(reference, tokenizer, ids):
    inputs = torch.tensor([ids])
    output = reference.generate(
        inputs, attention_mask=torch.ones_like(inputs), do_sample=False, max_new_tokens=NEW_TOKENS
    )
    return tokenizer.decode(output[0, len(ids) :], skip_special_tokens=True)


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
    ids = torch.tensor(tokenizer.encode(PASSAGE))
    with torch.no_grad():
        expected = reference(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
    first, *scores = echoed_scores(lenient_client, model, PASSAGE).token_logprobs
    assert first is None
    assert len(scores) == len(expected)
    assert (torch.tensor(scores) - expected[:, 0]).abs().mean() < 0.01


def test_concurrent_requests_give_the_logprobs_of_lone_ones(lenient_client, model):
    def choices(number):
        # An echo is scored anew each time, so prefill shares steps even when the cache is warm.
        return lenient_client.completions.create(
            model=model,
            prompt=PASSAGE[number * 20 : number * 60 + 30],
            echo=True,
            logprobs=3,
            seed=number,
            max_tokens=8 + 2 * number,
        ).choices

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(choices, range(8)))
    assert together == [choices(number) for number in range(8)]
