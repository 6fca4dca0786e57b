"""The library and the server are one engine."""

import os
from pathlib import Path

import numpy as np
import pytest
from handles import expected, opened

from servers import serving

BUILT = Path(__file__).parents[2] / "target/debug/libllama.so"
BINARY = Path(os.environ.get("TOKENMILL_LIB", BUILT)).with_name("tokenmill")


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen3_5"])
def test_logits_give_the_logprobs_of_the_server(fixtures, name):
    path, tokens = fixtures / name / "model.gguf", expected(fixtures / name)["tokens"][:80]
    with serving([BINARY, "serve", "--model", path]) as server:
        request = {"prompt": tokens, "max_tokens": 0, "echo": True, "logprobs": 0}
        theirs = server.post("/v1/completions", request)["choices"][0]["logprobs"]["token_logprobs"]
    with opened(path) as context:
        logits = context.all_logits(tokens)[:-1].astype(np.float64)
    ours = logits[np.arange(len(logits)), tokens[1:]] - np.log(np.exp(logits).sum(axis=1))
    # The server gives no logits, so this allows for the rounding of its softmax.
    assert np.abs(ours - theirs[1:]).max() < 3e-6
