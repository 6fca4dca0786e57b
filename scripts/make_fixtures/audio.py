"""Builds the tiny Qwen2-Audio checkpoint, its sounds and transformers' results.

Needs the programs espeak-ng and ffmpeg.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from .common import (
    COMMON,
    VOCAB_SIZE,
    choose,
    convert,
    fresh_folder,
    randomise,
    scores,
    write_json,
    write_tokenizer,
)

NAME = "qwen2_audio"
RATE = 16_000
MARKERS = ["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"]
# The real encoder hears 30 seconds at a time. This one is short, so that a sentence needs two.
SECONDS = 2
TINY = {
    "num_mel_bins": 128,
    "d_model": 32,
    # The converter numbers the convolutions as layers 1 and 2, and so needs three.
    "encoder_layers": 3,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 64,
    "max_source_positions": 50 * SECONDS,
}
TEXT = COMMON | {
    "model_type": "qwen2",
    "vocab_size": VOCAB_SIZE + len(MARKERS),
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
QUESTION = "The mill stands on the river, and the water turns the wheel. What turns the stones?"
# Ten times the tests' tolerance.
NOTICEABLE = 0.05


def ffmpeg(sound: bytes, *arguments: str | Path) -> bytes:
    # From a pipe, it would leave an MP3's padding on.
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(sound)
        command = ["ffmpeg", "-nostdin", "-v", "error", "-i", file.name, "-bitexact", *arguments]
        return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def speak(text: str) -> bytes:
    """A WAV file at 22,050 Hz, whose header does not know its length."""
    command = ["espeak-ng", "--stdout", text]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def windows(sound: bytes, seconds: int) -> list[Any]:
    """The mean of the channels at 16 kHz by ffmpeg, in the stretches that the encoder hears."""
    filters = f"aformat=flt,pan=mono|c0<c0+c1,aresample={RATE}:resampler=soxr:cutoff=0.99"
    samples = np.frombuffer(ffmpeg(sound, "-af", filters, "-f", "f32le", "-"), np.float32)
    step = seconds * RATE
    return [samples[start : start + step] for start in range(0, len(samples), step)]


def create(audio: dict[str, int], text: dict[str, Any]) -> Any:
    classes: Any = transformers
    config = classes.Qwen2AudioConfig(
        audio_config={"model_type": "qwen2_audio_encoder", **audio},
        text_config=dict(text),
        audio_token_index=VOCAB_SIZE,
    )
    return classes.Qwen2AudioForConditionalGeneration(config).eval()


def write_processor(folder: Path, bands: int, seconds: int) -> Any:
    """With the toy tokenizer, and the chat template that transformers gives the family."""
    classes: Any = transformers
    write_tokenizer(folder)
    tokenizer = classes.PreTrainedTokenizerFast.from_pretrained(folder)
    tokenizer.add_tokens(MARKERS, special_tokens=True)
    tokenizer.chat_template = None
    extractor = classes.WhisperFeatureExtractor(feature_size=bands, chunk_length=seconds)
    processor = classes.Qwen2AudioProcessor(extractor, tokenizer)
    processor.save_pretrained(folder)
    return processor


def score(model: Any, processor: Any, sounds: list[bytes]) -> dict[str, Any]:
    """transformers would cut a long sound off, so it is handed one marker for each stretch."""
    content = [*({"type": "audio"} for _ in sounds), {"type": "text", "text": QUESTION}]
    messages = [{"role": "user", "content": content}]
    prompt = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    cut = [windows(sound, SECONDS) for sound in sounds]
    text, *rest = prompt.split(MARKERS[0])
    text += "".join(MARKERS[0] * len(each) + after for each, after in zip(cut, rest, strict=True))
    audio = [samples for each in cut for samples in each]
    inputs = processor(text=[text], audio=audio, sampling_rate=RATE, return_tensors="pt")
    with torch.inference_mode():
        logits = model(**inputs).logits[0]
    return {"question": QUESTION, "prompt": prompt} | scores(inputs["input_ids"][0], logits)


def write_sounds(root: Path) -> list[bytes]:
    word = speak("Wheel")
    # It ends in the middle of the word, where the encoder's last rows look into the padding.
    ffmpeg(word, "-ar", str(RATE), "-t", "0.263", root / "word.wav")
    ffmpeg(
        speak("The farmers bring the grain in the morning"), "-ar", str(RATE), root / "long.flac"
    )
    word, stereo = (root / "word.wav").read_bytes(), ["-af", "pan=stereo|c0=c0|c1=c0"]
    ffmpeg(word, "-ar", "44100", *stereo, "-b:a", "128k", root / "word.mp3")
    ffmpeg(word, "-ar", "48000", *stereo, "-sample_fmt", "s32", root / "word.flac")
    return [(root / name).read_bytes() for name in ["long.flac", "word.wav"]]


def build() -> None:
    folder = fresh_folder(NAME)
    root, model = folder.parent, create(TINY, TEXT)
    randomise(model, NAME)
    for convolution in [model.model.audio_tower.conv1, model.model.audio_tower.conv2]:
        convolution.weight.data /= convolution.in_channels**0.5
    # The converter always writes convolutions in F16.
    model.to(torch.float16).save_pretrained(folder)
    processor = write_processor(folder, TINY["num_mel_bins"], SECONDS)
    model = type(model).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    sounds = write_sounds(root)
    expected = score(model, processor, sounds)
    write_json(root / "expected.json", expected, indent=None)
    quieter = [ffmpeg(sound, "-af", "volume=0.5", "-f", "wav", "-") for sound in sounds]
    moved = np.subtract(score(model, processor, quieter)["logprobs"], expected["logprobs"])
    if np.abs(moved).mean() < NOTICEABLE:
        sys.exit(f"halving the volume moves the results by only {np.abs(moved).mean()}")
    convert(folder, root / "model.gguf", "f16")
    convert(folder, root / "mmproj.gguf", "f16", "--mmproj")


if __name__ == "__main__":
    choose(__doc__, [NAME])
    build()
