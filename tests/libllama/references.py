"""What the checks of the package's high-level parts expect, and the pictures that they send."""

import base64
import io
import json

import numpy as np
import openai
from PIL import Image, ImageDraw

import llama_package

# Of one logprob. The weights, keys and values have 16 bits.
TOLERANCE = 0.05
PROMPT = "The capital of France is"
CONVERSATION = [
    {"role": "system", "content": "Answer briefly."},
    {"role": "user", "content": "My name is Zoë."},
    {"role": "assistant", "content": "Hello, Zoë!"},
    {"role": "user", "content": "Why is the sky blue?"},
]
TEXTS = ["The wheel turns slowly.", "Café prices rose 12.5% in 東京", "Flour"]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}, "is_large": {"type": "boolean"}},
    "required": ["city", "is_large"],
    "additionalProperties": False,
}


def greedy(reference, tokenizer, prompt, count, **settings):
    """transformers' continuation of a text or a conversation."""
    if not isinstance(prompt, str):
        prompt = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False)
    inputs = tokenizer(prompt, return_tensors="pt")
    output = reference.generate(**inputs, do_sample=False, max_new_tokens=count, **settings)
    return tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)


def logprobs(reference, tokenizer, text):
    """transformers' score of each token after the first."""
    ids = tokenizer(text, return_tensors="pt").input_ids
    scores = reference(ids).logits[0, :-1].log_softmax(-1)
    return scores.gather(1, ids[0, 1:, None])[:, 0].tolist()


def assert_embeds_texts(vectors):
    """The vectors point where transformers' mean states of `TEXTS` do."""
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(llama_package.EMBEDDING).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(llama_package.EMBEDDING)
    for text, vector in zip(TEXTS, vectors, strict=True):
        mean = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).numpy()
        assert mean @ vector / np.linalg.norm(mean) / np.linalg.norm(vector) > 0.9999, text


def stored(file):
    return json.loads(file.read_text())


def image_part(png):
    url = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def stored_message(fixtures, case):
    """The message of a case in `expected-media.json`."""
    content = [
        image_part((fixtures / "vision-media" / part["file"]).read_bytes())
        if part["type"] == "image"
        else part
        for part in case["parts"]
    ]
    return {"role": "user", "content": content}


def colour_question(colour):
    """About a circle on a strip, which SmolVLM cuts into few tiles."""
    picture = Image.new("RGB", (640, 160), "white")
    ImageDraw.Draw(picture).ellipse((170, 10, 310, 150), fill=colour)
    file = io.BytesIO()
    picture.save(file, "PNG")
    text = {"type": "text", "text": "What colour is the circle?"}
    return [{"role": "user", "content": [image_part(file.getvalue()), text]}]


def connect(server):
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key="unused",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )
