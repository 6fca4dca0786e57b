"""SmolLM2 on a GPU agrees with transformers, in company, from the cache and under a grammar."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from sdks import openai_client

from servers import serving

# Of one logprob, as on the CPU.
TOLERANCE = 0.05
NEW_TOKENS = 6
PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):\n    ",
    "The mill stood where the river narrowed, and for two centuries it ground the valley's wheat. "
    "When the railway came in 1867, cheaper flour came with it, and the wheel",
]


@pytest.fixture(scope="module")
def gpu_server(binary, command):
    listed = subprocess.run([binary, "devices"], capture_output=True, text=True, check=True)
    if "gpu:0" not in listed.stdout:
        absent = pytest.fail if os.environ.get("TOKENMILL_TEST_GPU") else pytest.skip
        absent("no GPU; see scripts/install_lavapipe.sh")
    with serving([*command, "--device=gpu:0", "--ctx=512", "--cache-memory=64MiB"]) as running:
        yield running


@pytest.fixture(scope="module")
def gpu_client(gpu_server):
    with openai_client(gpu_server) as connected:
        yield connected


def test_replies_in_one_batch_and_then_from_the_cache(
    gpu_server, gpu_client, model, tokenizer, reference
):
    def check(prompt):
        ids = tokenizer.encode(prompt)
        reply = gpu_client.completions.create(
            model=model, prompt=ids, temperature=0, max_tokens=NEW_TOKENS, logprobs=0
        )
        inputs = torch.tensor([ids])
        expected = reference.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            do_sample=False,
            max_new_tokens=NEW_TOKENS,
            output_logits=True,
            return_dict_in_generate=True,
        )
        assert reply.choices[0].text == tokenizer.decode(expected.sequences[0, len(ids) :])
        logprobs = [step.log_softmax(-1).max().item() for step in expected.logits]
        assert reply.choices[0].logprobs.token_logprobs == pytest.approx(logprobs, abs=TOLERANCE)
        return len(ids) - reply.usage.prompt_tokens_details.cached_tokens

    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        list(pool.map(check, PROMPTS))
    [replica] = json.loads(gpu_server.get("/metrics?format=json"))["gpu_summaries"]
    assert replica["avg_batch_size"]["avg"] > 1
    assert check(PROMPTS[-1]) == 1


def test_a_reply_keeps_to_its_schema(gpu_client, model):
    schema = {
        "type": "object",
        "properties": {"city": {"enum": ["Oslo", "Paris", "Lima"]}},
        "required": ["city"],
        "additionalProperties": False,
    }
    reply = gpu_client.chat.completions.create(
        model=model,
        messages=[
            {"role": "system", "content": "Answer in JSON."},
            {"role": "user", "content": "What is the capital of France?"},
        ],
        temperature=0,
        max_tokens=30,
        response_format={"type": "json_schema", "json_schema": {"name": "it", "schema": schema}},
    )
    assert json.loads(reply.choices[0].message.content) == {"city": "Paris"}
