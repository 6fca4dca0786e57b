"""Random valid requests for every route."""

import base64
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from random import Random

from soaking.plan import Json, fixture

Request = tuple[str, Json]

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
WRITERS = ["plain", "hybrid", "windowed"]
WORDS = [
    "the",
    "mill",
    "grinds",
    "grain",
    "water",
    "turns",
    "wheel",
    "naïve",
    "水",
    "🦙",
    "42.",
    "\n",
]


def text(random: Random, most_words: int) -> str:
    return "So " + " ".join(random.choices(WORDS, k=random.randint(1, most_words)))


def prompt(random: Random) -> str:
    """Most begin in one of a few ways, so that prefixes come back after they were evicted."""
    return text(Random(random.randrange(24)), 150) + text(random, 40)


def schema(random: Random) -> Json:
    """One of a few, since the server's cache of grammars would otherwise fill for hours."""
    name, most = f"item{random.randrange(8)}", random.choice([1, 3])
    items = {"type": "array", "items": {"enum": ["a", "b", 7]}, "maxItems": most}
    fields = {name: {"type": "string", "maxLength": 12}, "list": items}
    return {"type": "object", "properties": fields, "required": [name]}


def sampling(random: Random, model: str | None = None) -> Json:
    return {
        "model": model or random.choice(WRITERS),
        "stream": random.random() < 0.5,
        "seed": random.randrange(1000),
        "temperature": random.choice([0, 0.7, 1]),
        "priority": random.choice([0, 0, 0, -1, 1]),
        "cache_salt": random.choice([None, None, None, "tenant"]),
    }


def user(content: object) -> list[Json]:
    return [{"role": "user", "content": content}]


def chat(random: Random) -> Request:
    tool = {"type": "function", "function": {"name": "note", "parameters": schema(random)}}
    held = {"type": "json_schema", "json_schema": {"name": "note", "schema": schema(random)}}
    extras: list[Json] = [
        {"n": 3, "stop": ["ee", "\n\n"]},
        {"logprobs": True, "top_logprobs": 3},
        {"tools": [tool], "tool_choice": random.choice(["auto", "required"])},
        {"response_format": held},
        {"guided_regex": "[a-z]{3,30}"},
    ]
    body = {"messages": user(prompt(random)), "max_tokens": random.randint(1, 80)}
    return CHAT, sampling(random) | body | random.choice(extras)


def completion(random: Random) -> Request:
    prompts = [prompt(random) for _ in range(random.randint(1, 3))]
    body = {"prompt": prompts, "max_tokens": random.randint(1, 80)}
    extras: list[Json] = [{}, {"echo": True, "logprobs": 1}, {"repetition_penalty": 1.2}]
    return COMPLETIONS, sampling(random) | body | random.choice(extras)


def response(random: Random) -> Request:
    extras: list[Json] = [
        {},
        {"tools": [{"type": "function", "name": "note", "parameters": schema(random)}]},
        {"text": {"format": {"type": "json_schema", "name": "note", "schema": schema(random)}}},
    ]
    body = {"input": text(random, 40), "max_output_tokens": random.randint(1, 60), "store": False}
    return RESPONSES, sampling(random) | body | random.choice(extras)


def message(random: Random) -> Request:
    tools = [{"name": "note", "input_schema": schema(random)}]
    extras: list[Json] = [{"system": "Be brief."}, {"tools": tools, "tool_choice": {"type": "any"}}]
    body = {"messages": user(prompt(random)), "max_tokens": random.randint(1, 60)}
    return "/v1/messages", sampling(random) | body | random.choice(extras)


def pooling(random: Random) -> Request:
    texts = [text(random, 60) for _ in range(random.randint(1, 8))]
    requests: list[Request] = [
        ("/v1/embeddings", {"model": random.choice(["embedder", "plain"]), "input": texts}),
        ("/v1/rerank", {"model": "ranker", "query": text(random, 5), "documents": texts}),
        ("/v1/reward", {"model": "ranker", "messages": user(texts[0])}),
    ]
    route, body = random.choice(requests)
    return route, body | {"truncate_prompt_tokens": -1}


def tokens(random: Random) -> Request:
    words = prompt(random)
    requests: list[Request] = [
        ("/tokenize", {"messages": user(words), "return_token_strs": True}),
        ("/detokenize", {"tokens": random.choices(range(300), k=100)}),
        ("/extras/tokenize", {"input": words}),
        (CHAT + "/render", {"messages": user(words)}),
        (COMPLETIONS + "/render", {"prompt": words}),
        ("/v1/messages/count_tokens", {"messages": user(words)}),
    ]
    route, body = random.choice(requests)
    return route, body | {"model": random.choice(WRITERS)}


def png(random: Random) -> bytes:
    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    width, height = random.randint(20, 400), random.randint(20, 400)
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    rows = zlib.compress((b"\0" + random.randbytes(3 * width)) * height)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, b"IDAT" + rows, b"IEND"]))


def with_file(random: Random, model: str, kind: str, file: bytes) -> Request:
    url = "data:;base64," + base64.b64encode(file).decode()
    parts = [{"type": kind, kind: url}, {"type": "text", "text": text(random, 10)}]
    return CHAT, sampling(random, model) | {"messages": user(parts), "max_tokens": 12}


def picture(random: Random) -> Request:
    return with_file(random, random.choice(["windowed", "viewer"]), "image_url", png(random))


def video(random: Random) -> Request:
    clip = Path(fixture("vision-media/clip.mkv")).read_bytes()
    return with_file(random, "viewer", "video_url", clip)


def sound(random: Random) -> Request:
    file = fixture("qwen2_audio/" + random.choice(["word.wav", "word.mp3", "long.flac"]))
    return with_file(random, "listener", "audio_url", Path(file).read_bytes())


def real(random: Random) -> Request:
    if random.random() < 0.5:
        return "/v1/embeddings", {"model": "real-embedder", "input": text(random, 40)}
    route, body = random.choice([chat, message])(random)
    words = {"messages": user(text(random, 30)), "max_tokens": random.randint(1, 16)}
    return route, body | words | {"model": "real"}


def long_reply(random: Random, choices: int, length: int) -> Request:
    body = {"prompt": text(random, 20), "n": choices, "max_tokens": length, "ignore_eos": True}
    return COMPLETIONS, sampling(random) | body | {"temperature": 1}


def long_prompt(random: Random) -> Request:
    ids = [random.choices(range(10, 300), k=1900) for _ in range(3)]
    return COMPLETIONS, sampling(random) | {"prompt": ids, "max_tokens": 100}


GENERATING: list[Callable[[Random], Request]] = [chat, completion, response, message, picture]
