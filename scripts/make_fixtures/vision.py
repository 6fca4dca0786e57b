"""Builds the tiny vision models, and transformers' results from file to logits.

Needs Pillow, torchvision and ffmpeg.
"""

import copy
import json
import subprocess
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor

from . import common, qwen3_5

Settings = dict[str, Any]
MEDIA = common.OUTPUT / "vision-media"
PICTURES = {"wide.png": (150, 70), "tall.png": (61, 90), "square.png": (48, 48)}
# An odd count, so that the last frame is repeated. Nothing resizes frames of this size.
CLIP, FRAMES, FPS, FRAME_SIZE = "clip.mkv", 5, 2, (96, 64)
REPLY_TOKENS = 8
QUESTION = "What does the wheel turn, and what do the farmers bring in the morning?"
CASES = [
    ["wide.png", QUESTION],
    ["Compare ", "tall.png", " with ", "square.png", "wide.png", QUESTION],
]
VIDEO_CASES = [["Watch ", CLIP, " and ", "square.png", QUESTION]]


def template(start: str, turn: str, markers: dict[str, str], end: str, reply: str) -> str:
    parts = "".join(
        f"{{% elif part.type == '{kind}' %}}{marker}" for kind, marker in markers.items()
    )
    return (
        f"{start}{{% for message in messages %}}{turn}"
        "{% if message.content is string %}{{ message.content }}{% else %}"
        "{% for part in message.content %}{% if part.type == 'text' %}{{ part.text }}"
        f"{parts}{{% endif %}}{{% endfor %}}{{% endif %}}{end}\n{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{reply}{{% endif %}}"
    )


@dataclass(frozen=True)
class Fixture:
    config: Settings
    # Added to the tokenizer. Where one has a key, the configuration has its id under that key.
    markers: Settings
    tokenizer: Settings
    template: str
    processor_files: dict[str, Settings]
    takes_video: bool = False


PIXELS = {"image_mean": [0.5, 0.4, 0.6], "image_std": [0.5, 0.3, 0.4]}
TEXT: Settings = common.COMMON | {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
SIGLIP = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "layer_norm_eps": 0.01,
}

IDEFICS3 = Fixture(
    {
        "model_type": "idefics3",
        "scale_factor": 2,
        "text_config": TEXT | {"model_type": "llama", "architectures": ["VLlama3ForCausalLM"]},
        "vision_config": SIGLIP | {"image_size": 32, "patch_size": 4},
    },
    {"<image>": "image_token_id"}
    | dict.fromkeys(["<fake_token_around_image>", "<global-img>", "<end_of_utterance>"])
    | dict.fromkeys(f"<row_{y}_col_{x}>" for y in range(1, 7) for x in range(1, 7)),
    {"eos_token": "<end_of_utterance>"},
    template(
        "<|im_start|>",
        "{{ message.role | capitalize }}:"
        "{% if message.content is string or message.content[0].type != 'image' %} {% endif %}",
        {"image": "<image>"},
        "<end_of_utterance>",
        "Assistant:",
    ),
    {
        "processor_config": {"processor_class": "Idefics3Processor", "image_seq_len": 16},
        "preprocessor_config": PIXELS
        | {"image_processor_type": "Idefics3ImageProcessor", "resample": 1}
        | {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}},
    },
)

GEMMA_MARKERS = {
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
    "image_token": "<image_soft_token>",
}
GEMMA3 = Fixture(
    {
        "model_type": "gemma3",
        # More than a page.
        "mm_tokens_per_image": 36,
        # The sixth layer is the first without a window.
        "text_config": TEXT
        | {"num_hidden_layers": 6, "query_pre_attn_scalar": 16, "sliding_window": 48},
        "vision_config": SIGLIP | {"image_size": 36, "patch_size": 3, "vision_use_head": False},
    },
    {marker: f"{key}_index" for key, marker in GEMMA_MARKERS.items()}
    | dict.fromkeys(["<bos>", "<start_of_turn>", "<end_of_turn>"]),
    {"bos_token": "<bos>", "eos_token": "<end_of_turn>", "extra_special_tokens": GEMMA_MARKERS},
    template(
        "{{ bos_token }}",
        "<start_of_turn>{{ message.role | replace('assistant', 'model') }}\n",
        {"image": "<start_of_image>"},
        "<end_of_turn>",
        "<start_of_turn>model\n",
    ),
    {
        "processor_config": {"processor_class": "Gemma3Processor", "image_seq_length": 36},
        "preprocessor_config": PIXELS
        | {"image_processor_type": "Gemma3ImageProcessor", "resample": 2, "image_seq_length": 36}
        | {"size": {"height": 36, "width": 36}},
    },
)


def qwen(model_type: str, text: Settings, vision: Settings) -> Fixture:
    """With the published patches and pixel limits, since an mmproj file does not record limits."""
    tower = {"hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "out_hidden_size": 32}
    tower |= {"patch_size": 16, "num_position_embeddings": 49}
    pixels: Settings = PIXELS | {"patch_size": 16, "temporal_patch_size": 2, "merge_size": 2}
    pixels |= {"processor_class": "Qwen3VLProcessor"}
    kinds = ["image", "video"]
    return Fixture(
        {"model_type": model_type, "text_config": text, "vision_config": tower | vision},
        {f"<|{kind}_pad|>": f"{kind}_token_id" for kind in kinds}
        | {f"<|vision_{end}|>": f"vision_{end}_token_id" for end in ["start", "end"]},
        {},
        template(
            "",
            "<|im_start|>{{ message.role }}\n",
            {kind: f"<|vision_start|><|{kind}_pad|><|vision_end|>" for kind in kinds},
            "<|im_end|>",
            "<|im_start|>assistant\n",
        ),
        {
            "preprocessor_config": pixels
            | {"image_processor_type": "Qwen2VLImageProcessorFast"}
            | {"size": {"shortest_edge": 65536, "longest_edge": 16777216}},
            "video_preprocessor_config": pixels
            | {"video_processor_type": "Qwen3VLVideoProcessor"}
            | {"size": {"shortest_edge": 4096, "longest_edge": 25165824}},
        },
        takes_video=True,
    )


MROPE = {"rope_type": "default", "rope_theta": 50.0, "mrope_interleaved": True}
FIXTURES = {
    "idefics3": IDEFICS3,
    "gemma3-vision": GEMMA3,
    "qwen3_vl": qwen(
        "qwen3_vl",
        TEXT | {"num_hidden_layers": 3, "rope_parameters": MROPE | {"mrope_section": [4, 2, 2]}},
        {"depth": 4, "deepstack_visual_indexes": [0, 2]},
    ),
    "qwen3_5-vision": qwen(
        "qwen3_5",
        qwen3_5.DENSE
        | qwen3_5.TWO_LAYERS
        | {"mtp_num_hidden_layers": 0, "linear_num_value_heads": 2}
        | {"rope_parameters": qwen3_5.TEXT["rope_parameters"] | MROPE},
        {"depth": 2},
    ),
}


def draw(seed: str, size: tuple[int, int]) -> Image.Image:
    """Overlapping shapes, so that no two patches are alike."""
    random = np.random.default_rng(zlib.crc32(seed.encode()))
    picture = Image.new("RGB", size, "grey")
    for index in range(40):
        x, y = (int(random.integers(-10, side)) for side in size)
        width, height = random.integers(5, 40, 2).tolist()
        canvas = ImageDraw.Draw(picture)
        shape = canvas.ellipse if index % 2 else canvas.rectangle
        shape((x, y, x + width, y + height), tuple(random.integers(256, size=3).tolist()))
    return picture


def frames() -> Any:
    return np.stack([np.asarray(draw(f"frame {index}", FRAME_SIZE)) for index in range(FRAMES)])


def write_media() -> None:
    MEDIA.mkdir(exist_ok=True)
    for name, size in PICTURES.items():
        draw(name, size).save(MEDIA / name)
    source = "-f rawvideo -pix_fmt rgb24 -s {}x{} -r {} -i -".format(*FRAME_SIZE, FPS)
    command = f"ffmpeg -v error -y {source} -c:v ffv1 -pix_fmt bgr0 -bitexact".split()
    subprocess.run([*command, MEDIA / CLIP], input=frames().tobytes(), check=True)


def write_folder(name: str, fixture: Fixture, folder: Path) -> None:
    common.write_tokenizer(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(list(fixture.markers))
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    names = json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8"))
    names |= fixture.tokenizer | {"pad_token": "<|endoftext|>"}
    del names["chat_template"]
    (folder / "chat_template.jinja").write_text(fixture.template, encoding="utf-8")
    for stem, content in (fixture.processor_files | {"tokenizer_config": names}).items():
        common.write_json(folder / f"{stem}.json", content)

    settings = copy.deepcopy(fixture.config)
    settings |= {key: tokenizer.token_to_id(text) for text, key in fixture.markers.items() if key}
    ends = {
        f"{end}_token_id": tokenizer.token_to_id(names[f"{end}_token"]) for end in ("bos", "eos")
    }
    settings["text_config"] |= ends | {"vocab_size": tokenizer.get_vocab_size()}
    if name == "idefics3":
        settings["pad_token_id"] = 0
    model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(**settings))
    (qwen3_5.randomise if name.startswith("qwen3_5") else common.randomise)(model, name)
    for key, parameter in model.named_parameters():
        is_tower = "vision_tower" in key or "visual" in key
        if parameter.dim() > 3:
            parameter.data /= (parameter[0].numel() / parameter.shape[-1]) ** 0.5
        elif "position_embedding" in key or "pos_embed" in key:
            parameter.data *= 0.5 * parameter.shape[-1] ** 0.5
        elif "norm" in key and name.startswith("gemma3") and not is_tower:
            parameter.data -= 1
        elif "norm" in key and name.startswith("qwen3_5") and is_tower:
            parameter.data += 1
    model.to(torch.bfloat16).save_pretrained(folder)
    # The converter knows Gemma's tower only by its published names.
    tensors = {
        key.replace("vision_tower.", "vision_tower.vision_model."): tensor.clone()
        for key, tensor in load_file(folder / "model.safetensors").items()
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def as_part(item: str) -> Settings:
    if item in PICTURES or item == CLIP:
        return {"type": "video" if item == CLIP else "image", "file": item}
    return {"type": "text", "text": item}


def score(model: Any, processor: Any, items: list[str]) -> Settings:
    parts = [as_part(item) for item in items]
    prompt = processor.apply_chat_template(
        [{"role": "user", "content": parts}], add_generation_prompt=True
    )
    media: Settings = {"images": [[Image.open(MEDIA / item) for item in items if item in PICTURES]]}
    if CLIP in items:
        media["videos"] = [frames()]
        media["video_metadata"] = [{"fps": FPS, "total_num_frames": FRAMES}]
    inputs = processor(text=[prompt], add_special_tokens=False, return_tensors="pt", **media)
    tokens = inputs["input_ids"][0]
    with torch.inference_mode():
        logits = model(**inputs).logits[0]
        reply = model.generate(**inputs, do_sample=False, max_new_tokens=REPLY_TOKENS)
    return {
        "parts": parts,
        "prompt": prompt,
        "tokens": tokens.tolist(),
        "logprobs": common.rounded(common.logprobs(tokens, logits), 5),
        "reply": reply[0, len(tokens) :].tolist(),
    }


def build(name: str) -> None:
    fixture, folder = FIXTURES[name], common.fresh_folder(name)
    folder.mkdir(parents=True)
    write_folder(name, fixture, folder)
    model = AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    processor = AutoProcessor.from_pretrained(folder)
    processor.image_processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    cases = CASES + VIDEO_CASES * fixture.takes_video
    expected = [score(model, processor, items) for items in cases]
    common.write_json(folder.parent / "expected-media.json", expected, indent=None)
    with mock.patch("conversion.base.ModelBase.no_mtp", name.startswith("qwen3_5")):
        common.convert(folder, folder.parent / "model.gguf", "bf16")
    common.convert(folder, folder.parent / "mmproj.gguf", "bf16", "--mmproj")
    if name == "idefics3":
        for dtype in ["f32", "f16", "q8_0"]:
            common.convert(folder, folder.parent / f"mmproj-{dtype}.gguf", dtype, "--mmproj")


if __name__ == "__main__":
    chosen = common.choose(__doc__, list(FIXTURES))
    write_media()
    for fixture_name in chosen:
        build(fixture_name)
