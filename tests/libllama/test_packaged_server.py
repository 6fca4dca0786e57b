"""`python -m llama_cpp.server` on our library, through the official SDK."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import openai
import pytest
import references
from references import CONVERSATION, PROMPT, SCHEMA, TEXTS, TOLERANCE, greedy

from servers import HOST, free_port, listening

# The server has a repeat penalty by default.
GREEDY = {"model": "chat", "temperature": 0, "max_tokens": 12, "extra_body": {"repeat_penalty": 1}}


@pytest.fixture(scope="module")
def server(chat_gguf, embedding_gguf, fixtures, tmp_path_factory):
    vision = fixtures / "idefics3"
    models = [
        {"model_alias": "chat", "model": str(chat_gguf), "n_ctx": 256, "cache": True},
        {"model_alias": "embedding", "model": str(embedding_gguf), "embedding": True},
        {
            "model_alias": "vision",
            "model": str(vision / "model.gguf"),
            "clip_model_path": str(vision / "mmproj.gguf"),
            "chat_format": "mtmd",
        },
    ]
    port = free_port()
    config = tmp_path_factory.mktemp("server") / "config.json"
    config.write_text(json.dumps({"interrupt_requests": False, "models": models}))
    # These two variables beat the file.
    command = ["env", f"HOST={HOST}", f"PORT={port}", sys.executable, "-m", "llama_cpp.server"]
    with listening([*command, f"--config_file={config}"], port, None, "/v1/models") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with references.connect(server) as connected:
        yield connected


def test_a_completion_with_logprobs(client, reference, tokenizer):
    choice = client.completions.create(prompt=PROMPT, logprobs=1, **GREEDY).choices[0]
    assert choice.text == greedy(reference, tokenizer, PROMPT, 12)
    expected = references.logprobs(reference, tokenizer, PROMPT + choice.text)[-12:]
    assert choice.logprobs.token_logprobs == pytest.approx(expected, abs=TOLERANCE)


def test_chats_streamed_from_several_threads(client, reference, tokenizer):
    def ask(_):
        chunks = client.chat.completions.create(messages=CONVERSATION, stream=True, **GREEDY)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(ask, range(3))) == {greedy(reference, tokenizer, CONVERSATION, 12)}


def test_a_schema(client):
    reply = client.chat.completions.create(
        messages=[{"role": "user", "content": "Name one city in JSON."}],
        response_format={"type": "json_object", "schema": SCHEMA},
        **GREEDY | {"max_tokens": 64},
    )
    jsonschema.validate(json.loads(reply.choices[0].message.content), SCHEMA)


def test_the_tokenizer_routes(server, tokenizer):
    text = TEXTS[1]
    tokens = server.post("/extras/tokenize", {"model": "chat", "input": text})["tokens"]
    assert tokens == tokenizer.encode(text)
    count = server.post("/extras/tokenize/count", {"model": "chat", "input": text})
    assert count == {"count": len(tokens)}
    assert server.post("/extras/detokenize", {"model": "chat", "tokens": tokens}) == {"text": text}


def test_a_prompt_that_is_too_long_is_refused(client):
    with pytest.raises(openai.BadRequestError, match="maximum context length is 256"):
        client.completions.create(prompt="word " * 300, **GREEDY)
    assert client.completions.create(prompt=PROMPT, **GREEDY).choices[0].text.startswith(" Paris")


def test_embeddings(client):
    reply = client.embeddings.create(model="embedding", input=TEXTS, encoding_format="float")
    references.assert_embeds_texts([item.embedding for item in reply.data])


def test_images_become_the_tokens_of_transformers(client, fixtures):
    case = references.stored(fixtures / "idefics3/expected-media.json")[1]
    message = references.stored_message(fixtures, case)
    reply = client.chat.completions.create(model="vision", messages=[message], max_tokens=1)
    assert reply.usage.prompt_tokens == len(case["tokens"])
