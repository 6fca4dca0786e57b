"""The batching server among the package's examples, unmodified, on our library.

Only run by name, since it starts many servers: pytest tests/libllama/check_batch_server.py
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jsonschema
import pytest
import references
from references import CONVERSATION, PROMPT, SCHEMA, TEXTS, TOLERANCE, greedy, stored

from servers import HOST, free_port, listening

GREEDY = {"model": "any", "temperature": 0, "max_tokens": 12}


@pytest.fixture(scope="module")
def start(package_source, tmp_path_factory):
    @contextmanager
    def started(path, disk_cache=None, **settings):
        port = free_port()
        model = {"path": str(path), "n_ctx": 2048, "n_seq_max": 8, "n_batch": 128} | settings
        config = {"server": {"host": HOST, "port": port}, "model": model, "disk_cache": disk_cache}
        file = tmp_path_factory.mktemp("server") / "config.json"
        file.write_text(json.dumps(config))
        command = [sys.executable, package_source / "examples/server/server.py", "-C", file]
        with (
            listening(command, port, None, "/healthz") as server,
            references.connect(server) as client,
        ):
            yield server, client

    return started


@pytest.fixture(scope="module")
def client(start, chat_gguf):
    with start(chat_gguf) as (_, connected):
        yield connected


def complete(client, prompt, **fields):
    return client.completions.create(prompt=prompt, **GREEDY | fields).choices[0]


def chat(client, messages, **fields):
    reply = client.chat.completions.create(messages=messages, **GREEDY | fields)
    return reply.choices[0].message.content


def test_a_completion_with_logprobs(client, reference, tokenizer):
    choice = complete(client, PROMPT, logprobs=1)
    assert choice.text == greedy(reference, tokenizer, PROMPT, 12)
    expected = references.logprobs(reference, tokenizer, PROMPT + choice.text)[-12:]
    assert choice.logprobs.token_logprobs == pytest.approx(expected, abs=TOLERANCE)


def test_a_chat_whole_streamed_and_as_a_response(client, reference, tokenizer):
    expected = greedy(reference, tokenizer, CONVERSATION, 12)
    assert chat(client, CONVERSATION) == expected
    chunks = client.chat.completions.create(messages=CONVERSATION, stream=True, **GREEDY)
    assert "".join(choice.delta.content or "" for c in chunks for choice in c.choices) == expected
    response = client.responses.create(
        model="any", input=CONVERSATION, temperature=0, max_output_tokens=12
    )
    assert response.output_text == expected


def test_more_requests_than_sequences_behind_one_prefix(client, reference, tokenizer):
    countries = ["France", "Spain", "Italy", "Japan", "Peru", "Egypt"]
    prompts = [f"Some facts of geography. The capital of {name} is" for name in countries]
    expected = [greedy(reference, tokenizer, prompt, 12) for prompt in prompts]
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda p: complete(client, p).text, prompts * 2)) == expected * 2


def test_several_choices(client, reference, tokenizer):
    choices = client.completions.create(prompt=PROMPT, n=3, **GREEDY).choices
    assert [choice.text for choice in choices] == [greedy(reference, tokenizer, PROMPT, 12)] * 3


def test_a_schema(client):
    form = {"type": "json_schema", "json_schema": {"name": "city", "schema": SCHEMA}}
    question = [{"role": "user", "content": "Name one city in JSON."}]
    text = chat(client, question, response_format=form, max_tokens=100)
    jsonschema.validate(json.loads(text), SCHEMA)


def test_logit_bias(client, tokenizer):
    (cheese,) = tokenizer.encode(" cheese")
    assert complete(client, PROMPT, logit_bias={str(cheese): 100}).text == " cheese" * 12


def test_embeddings(start, embedding_gguf):
    with start(embedding_gguf, n_ctx=512) as (_, client):
        reply = client.embeddings.create(model="any", input=TEXTS)
    references.assert_embeds_texts([item.embedding for item in reply.data])


def test_an_image(start, vision_gguf, vision_mmproj):
    with start(vision_gguf, mtmd={"mmproj_path": str(vision_mmproj)}) as (_, client):
        for colour in ("green", "red"):
            assert colour in chat(client, references.colour_question(colour)).lower()


@pytest.mark.parametrize("family", ["gemma3-vision", "qwen3_vl", "qwen3_5-vision"])
def test_three_images_get_the_reply_of_transformers(start, fixtures, family):
    from transformers import AutoTokenizer

    folder = fixtures / family
    case = stored(folder / "expected-media.json")[1]
    with start(folder / "model.gguf", mtmd={"mmproj_path": str(folder / "mmproj.gguf")}) as running:
        message = references.stored_message(fixtures, case)
        text = chat(running[1], [message], max_tokens=len(case["reply"]))
    expected = AutoTokenizer.from_pretrained(folder / "hf").decode(case["reply"], True)
    # The server drops bytes that are not UTF-8.
    assert text == expected.replace("\N{REPLACEMENT CHARACTER}", "")


def test_a_lora_scores_as_in_peft(start, fixtures):
    folder = fixtures / "adapters/plain"
    expected = stored(folder / "expected.json")
    loras = [{"path": str(folder / "adapter.gguf")}]
    with start(fixtures / expected["base"] / "model.gguf", loras=loras) as (_, client):
        choice = complete(client, expected["tokens"], echo=True, logprobs=0, max_tokens=1)
    scores = choice.logprobs.token_logprobs[1 : len(expected["tokens"])]
    assert scores == pytest.approx(expected["logprobs"], abs=TOLERANCE)


def test_drafts_from_the_prompt_are_accepted(start, chat_gguf, reference, tokenizer):
    prompt = "one two three one two three one two three one"
    with start(chat_gguf, draft_model="prompt-lookup-decoding") as (server, client):
        assert complete(client, prompt).text == greedy(reference, tokenizer, prompt, 12)
        assert server.counter("batch_server:draft_tokens_accepted_total") > 0


def test_drafts_of_the_next_token_head_are_accepted_and_change_nothing(start, fixtures):
    model = fixtures / "qwen3_5-trained/model.gguf"
    prompts = ["The mill", "The wheel turns", "In the morning the farmers"]

    def texts(client):
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(lambda p: complete(client, p, max_tokens=200).text, prompts))

    with start(model) as (_, client):
        expected = texts(client)
    with start(model, draft_model="draft-mtp", draft_model_num_pred_tokens=3) as (server, client):
        assert texts(client) == expected
        assert server.counter("batch_server:draft_tokens_accepted_total") > 0


@pytest.mark.parametrize("family", ["llama", "qwen3_5-trained"])
def test_the_disk_cache_outlives_the_server(start, fixtures, tmp_path, family):
    prompt = stored(fixtures / family / "expected.json")["tokens"][:100]
    cache = {"path": str(tmp_path), "max_bytes": 1 << 26, "min_tokens": 16}
    texts, hits = [], []
    for _ in range(2):
        with start(fixtures / family / "model.gguf", cache) as (server, client):
            texts.append(complete(client, prompt).text)
            hits.append(server.counter("batch_server:sequence_cache_hits_total"))
    assert hits == [0, 1]
    assert texts[0] == texts[1]
