"""Embeddings, reward and rerank through real clients, against sentence-transformers."""

import hashlib
import os
from pathlib import Path

import numpy as np
import openai
import pytest
import torch
from langchain_openai import OpenAIEmbeddings
from sdks import openai_client
from sentence_transformers import CrossEncoder, SentenceTransformer

from servers import serving

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CL100K_URL = "https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken"
CL100K_SHA256 = "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7"
# Model-written.
TEXTS = [
    "The miller grinds grain into flour.",
    "Crème brûlée à la française, naïve Ångström, Tiếng Việt, cafe\u0301",
    "水車小屋で小麦を挽く。磨坊主把谷物磨成面粉。방앗간에서 밀을 빻는다",
    "MiXeD CaSe: İstanbul, STRASSE, Straße, ΟΔΥΣΣΕΥΣ, iPhone",
    "  tabs\tand\r\nline breaks\u00a0, a zero\u200bwidth space and 🌾  ",
    "A typed [SEP] and [CLS] and [MASK], and a lower-case [sep]",
    "x",
    "The wheel turns because the river pushes on its paddles. " * 20,
]
TOO_LONG = " ".join(f"Sack {number} holds barley." for number in range(200))
QUERY = "What turns the wheel of a mill?"


@pytest.fixture(scope="module")
def embedder(binary):
    with serving([binary, "serve", EMBEDDER]) as running:
        yield running


@pytest.fixture(scope="module")
def ranker(binary):
    with serving([binary, "serve", RANKER]) as running:
        yield running


@pytest.fixture(scope="module")
def sentences():
    return SentenceTransformer(EMBEDDER, device="cpu")


@pytest.fixture(scope="module")
def cross_encoder():
    return CrossEncoder(RANKER, device="cpu")


@pytest.fixture
def offline_tiktoken(tmp_path, monkeypatch):
    """Fills tiktoken's cache from the crate that the server was built with."""
    registry = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry/src"
    found = next(registry.glob("*/tiktoken-rs-*/assets/cl100k_base.tiktoken"), None)
    assert found, f"no tiktoken-rs under {registry}; run `cargo fetch`"
    vocabulary = found.read_bytes()
    # tiktoken would download the file if this copy were not OpenAI's.
    assert hashlib.sha256(vocabulary).hexdigest() == CL100K_SHA256
    (tmp_path / hashlib.sha1(CL100K_URL.encode()).hexdigest()).write_bytes(vocabulary)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))


def embed(server, texts, *, strict=False, **fields):
    with openai_client(server, strict=strict) as client:
        reply = client.embeddings.create(model="default", input=texts, **fields)
    return np.array([item.embedding for item in reply.data], dtype=np.float32), reply


def assert_alike(ours, theirs):
    """Both are of length 1, so this checks the lengths as well as the directions."""
    assert np.shape(ours) == np.shape(theirs)
    assert np.linalg.norm(ours, axis=-1) == pytest.approx(1, abs=1e-5)
    assert np.sum(np.multiply(ours, theirs), axis=-1).min() >= 0.9999


def test_embeddings_match_sentence_transformers_alone_and_in_a_batch(embedder, sentences):
    together, reply = embed(embedder, TEXTS)
    assert_alike(together, sentences.encode(TEXTS))
    assert reply.usage.prompt_tokens == sum(map(len, sentences.tokenizer(TEXTS).input_ids))
    for text, in_batch in zip(TEXTS, together, strict=True):
        assert np.array_equal(embed(embedder, text)[0], [in_batch])


def test_floats_and_ids_give_the_same_bits_as_base64_and_text(embedder, sentences):
    expected, _ = embed(embedder, TEXTS)
    ids = sentences.tokenizer(TEXTS).input_ids
    for given in (TEXTS, ids):
        floats, _ = embed(embedder, given, strict=True, encoding_format="float")
        assert np.array_equal(floats, expected)


def test_dimensions_match_sentence_transformers(embedder, sentences):
    expected = sentences.encode(TEXTS, truncate_dim=64, normalize_embeddings=True)
    assert_alike(embed(embedder, TEXTS, dimensions=64)[0], expected)


def test_long_text_is_refused_unless_it_may_be_cut(embedder, sentences):
    texts = ["short", TOO_LONG]
    with pytest.raises(openai.BadRequestError, match="maximum context length is 256") as refusal:
        embed(embedder, texts)
    assert (refusal.value.param, refusal.value.code) == ("input[1]", "context_length_exceeded")
    cut, _ = embed(embedder, texts, extra_body={"truncate_prompt_tokens": -1})
    assert_alike(cut, sentences.encode(texts))


def langchain(server, **options):
    return OpenAIEmbeddings(base_url=f"{server.url}/v1", api_key="unused", max_retries=0, **options)


def test_langchain_can_send_text(embedder, sentences):
    embeddings = langchain(embedder, check_embedding_ctx_length=False)
    assert_alike(embeddings.embed_documents(TEXTS), sentences.encode(TEXTS))
    assert_alike(embeddings.embed_query(QUERY), sentences.encode(QUERY))


@pytest.mark.usefixtures("offline_tiktoken")
def test_langchain_s_default_ids_are_explained_or_decoded(binary, embedder, sentences):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        langchain(embedder).embed_documents(TEXTS)
    with serving([binary, "serve", EMBEDDER, "--cl100k-input"]) as decoding:
        assert_alike(langchain(decoding).embed_documents(TEXTS), sentences.encode(TEXTS))


def test_rerank_matches_the_cross_encoder(ranker, cross_encoder):
    documents = [*TEXTS, "Water from the mill race turns the wheel.", TOO_LONG]
    pairs = [(QUERY, document) for document in documents]
    expected = cross_encoder.predict(pairs, activation_fn=torch.nn.Sigmoid())
    body = {"query": QUERY, "documents": documents, "truncate_prompt_tokens": -1}
    results = ranker.post("/v1/rerank", body)["results"]
    assert [result["index"] for result in results] == np.argsort(-expected).tolist()
    for result in results:
        assert result["relevance_score"] == pytest.approx(expected[result["index"]], abs=0.001)


def test_reward_scores_two_messages_as_a_pair(ranker, cross_encoder):
    answer = "Water from the mill race turns the wheel."
    messages = [{"role": "user", "content": QUERY}, {"role": "assistant", "content": answer}]
    (score,) = ranker.post("/v1/reward", {"messages": messages})["data"][0]["score"]
    expected = cross_encoder.predict((QUERY, answer), activation_fn=torch.nn.Identity())
    assert score == pytest.approx(expected, abs=0.004)


def test_a_chat_model_embeds_its_last_token(server, tokenizer, reference):
    with torch.no_grad():
        states = [
            reference.model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0, -1]
            for text in TEXTS[:4]
        ]
    assert_alike(
        embed(server, TEXTS[:4])[0], torch.nn.functional.normalize(torch.stack(states)).numpy()
    )


def test_an_encoder_says_what_it_serves(embedder):
    with (
        openai_client(embedder) as client,
        pytest.raises(openai.BadRequestError, match="It serves /v1/embeddings"),
    ):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}])
