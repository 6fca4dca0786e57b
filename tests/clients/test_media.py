"""SmolVLM answers about pictures as it does in transformers, through both SDKs."""

import base64
import io

import pytest
import torch
from PIL import Image, ImageDraw
from sdks import anthropic_client, openai_client
from transformers import AutoModelForImageTextToText, AutoProcessor

from servers import serving

REPOSITORY = "HuggingFaceTB/SmolVLM-256M-Instruct"
ENCODED = "tokenmill_media_encoded_tokens_total"
NEW_TOKENS = 8
WHOLE = {"do_image_splitting": False}
COLOUR = "What colour is the shape?"


def draw(shape, colour, size=(320, 240), kind="PNG"):
    picture = Image.new("RGB", size, "white")
    width, height = size
    box = (width // 4, height // 6, 3 * width // 4, 5 * height // 6)
    getattr(ImageDraw.Draw(picture), shape)(box, fill=colour)
    file = io.BytesIO()
    picture.save(file, kind)
    return file.getvalue()


def encoded(file):
    return base64.b64encode(file).decode()


def url(file):
    return f"data:{Image.open(io.BytesIO(file)).get_format_mimetype()};base64,{encoded(file)}"


@pytest.fixture(scope="module")
def vision_server(binary):
    with serving([binary, "serve", REPOSITORY]) as running:
        yield running


@pytest.fixture(scope="module")
def viewer(vision_server):
    with openai_client(vision_server) as connected:
        yield connected


@pytest.fixture(scope="module")
def look(viewer):
    """A greedy chat reply to parts that are texts or files."""

    def create(parts, settings=WHOLE):
        content = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": url(part)}}
            for part in parts
        ]
        return viewer.chat.completions.create(
            model="any",
            messages=[{"role": "user", "content": content}],
            temperature=0,
            max_tokens=NEW_TOKENS,
            logprobs=True,
            extra_body={"return_token_ids": True, "mm_processor_kwargs": settings},
        )

    return create


@pytest.fixture(scope="module")
def expect():
    """The prompt's ids, the number of image tokens and the greedy reply's ids in transformers."""
    processor = AutoProcessor.from_pretrained(REPOSITORY, backend="pil")
    model = AutoModelForImageTextToText.from_pretrained(REPOSITORY, dtype=torch.float32).eval()

    def compute(parts, settings):
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in parts
        ]
        messages = [{"role": "user", "content": content}]
        text = processor.apply_chat_template(messages, add_generation_prompt=True)
        images = [Image.open(io.BytesIO(part)) for part in parts if isinstance(part, bytes)]
        inputs = processor(text=text, images=images, return_tensors="pt", **settings)
        prompt = inputs["input_ids"][0].tolist()
        output = model.generate(**inputs, do_sample=False, max_new_tokens=NEW_TOKENS)
        return prompt, prompt.count(model.config.image_token_id), output[0, len(prompt) :].tolist()

    return compute


@pytest.mark.parametrize(
    ("parts", "settings"),
    [
        ([draw("ellipse", "red"), COLOUR], WHOLE),
        (
            [
                "Here are ",
                draw("ellipse", "red"),
                " and ",
                draw("rectangle", "blue", (200, 300), "JPEG"),
                "What colour is the second shape?",
            ],
            WHOLE,
        ),
        ([draw("ellipse", "green", (900, 400), "WEBP"), COLOUR], {"size": {"longest_edge": 1024}}),
    ],
    ids=["one", "two", "split"],
)
def test_ids_and_greedy_answer_are_those_of_transformers(look, expect, parts, settings):
    prompt, image_tokens, answer = expect(parts, settings)
    reply = look(parts, settings)
    assert reply.choices[0].message.prompt_token_ids == prompt
    assert reply.choices[0].message.completion_token_ids == answer
    assert reply.usage.prompt_tokens_details.image_tokens == image_tokens


def test_only_the_same_picture_shares_a_cache_entry(look, vision_server):
    yellow, purple = draw("rectangle", "yellow"), draw("rectangle", "purple")
    first = look([yellow, COLOUR])
    before = vision_server.counter(ENCODED)
    again = look([yellow, "What shape is this?"])
    assert again.usage.prompt_tokens_details.cached_tokens > 64
    assert vision_server.counter(ENCODED) == before

    other = look([purple, COLOUR])
    assert other.choices[0].message.prompt_token_ids == first.choices[0].message.prompt_token_ids
    assert other.usage.prompt_tokens_details.cached_tokens < 8
    assert vision_server.counter(ENCODED) == before + 64
    assert "yellow" in first.choices[0].message.content.lower()
    assert "purple" in other.choices[0].message.content.lower()


def test_responses_and_messages_answer_as_chat_does(look, viewer, vision_server):
    file, extra = draw("ellipse", "red"), {"mm_processor_kwargs": WHOLE, "temperature": 0}
    chat = look([file, COLOUR])
    expected = (chat.choices[0].message.content, chat.usage.prompt_tokens)

    content = [
        {"type": "input_image", "image_url": url(file), "detail": "auto"},
        {"type": "input_text", "text": COLOUR},
    ]
    response = viewer.responses.create(
        model="any",
        input=[{"role": "user", "content": content}],
        max_output_tokens=NEW_TOKENS,
        extra_body=extra,
    )
    assert (response.output_text, response.usage.input_tokens) == expected

    source = {"type": "base64", "media_type": "image/png", "data": encoded(file)}
    content = [{"type": "image", "source": source}, {"type": "text", "text": COLOUR}]
    asked = {"model": "any", "messages": [{"role": "user", "content": content}]}
    with anthropic_client(vision_server) as client:
        with client.messages.stream(**asked, max_tokens=NEW_TOKENS, extra_body=extra) as stream:
            text = stream.get_final_text()
        count = client.messages.count_tokens(**asked, extra_body=extra).input_tokens
    assert (text, count) == expected
