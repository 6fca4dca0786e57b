"""Whole prompts with pictures, video and sound, against transformers' stored results."""

import ctypes
import json
import wave

import numpy as np
import pytest
from encoders import AUDIO, MARKER, data_of, listed, media_of, pointer, text_of
from llama_cpp import mtmd_cpp as mt

# What each family's chat template writes for a part.
OWN_MARKERS = [
    "<|vision_start|><|image_pad|><|vision_end|>",
    "<|vision_start|><|video_pad|><|vision_end|>",
    "<|audio_bos|><|AUDIO|><|audio_eos|>",
    "<start_of_image>",
    "<image>",
]


def check_case(loaded, case, files):
    """Gives the chunks, which it leaves decoded."""
    prompt = case["prompt"]
    for own in OWN_MARKERS:
        prompt = prompt.replace(own, MARKER)
    chunks = loaded.tokenize(prompt, [loaded.bitmap(file) for file in files])
    tokens, start = case["tokens"], 0
    assert mt.mtmd_helper_get_n_tokens(chunks) == len(tokens)
    for chunk in listed(chunks):
        wanted = tokens[start : start + mt.mtmd_input_chunk_get_n_tokens(chunk)]
        assert text_of(chunk) == wanted if text_of(chunk) else len(set(wanted)) == 1
        start += len(wanted)

    loaded.clear()
    logits = loaded.decode_by_hand(chunks)
    logprobs = logits - np.log(np.exp(logits.astype(float)).sum(1, keepdims=True))
    found = logprobs[range(len(tokens) - 1), tokens[1:]]
    assert np.abs(found - case["logprobs"]).mean() < 0.002

    loaded.clear()
    assert loaded.evaluate(chunks) == (0, mt.mtmd_helper_get_n_pos(chunks))
    assert np.array_equal(loaded.logits(), logits[-1])
    return chunks


@pytest.mark.parametrize(
    ("family", "files"),
    [(it, ["model.gguf", "mmproj.gguf"]) for it in ["idefics3", "gemma3-vision", "qwen3_vl"]]
    + [("qwen3_5-vision", ["hf", "hf"])],
)
def test_pictures_and_video_match_transformers(load, fixtures, media, family, files):
    loaded = load(family, files)
    assert mt.mtmd_decode_use_mrope(loaded.ctx) == family.startswith("qwen")
    assert mt.mtmd_decode_use_non_causal(loaded.ctx, None) == family.startswith("gemma")
    for case in json.loads((fixtures / family / "expected-media.json").read_text()):
        parts = [media / part["file"] for part in case["parts"] if "file" in part]
        chunks = check_case(loaded, case, parts)
        assert not mt.mtmd_decode_use_non_causal(loaded.ctx, listed(chunks)[0])
        assert loaded.reply(mt.mtmd_helper_get_n_pos(chunks), len(case["reply"])) == case["reply"]


def test_sound_matches_transformers(load, fixtures):
    loaded, root = load("qwen2_audio"), fixtures / "qwen2_audio"
    case = json.loads((root / "expected.json").read_text())
    chunks = check_case(loaded, case, [root / "long.flac", root / "word.wav"])
    last = media_of(chunks)[-1]
    assert mt.mtmd_input_chunk_get_type(last) == AUDIO
    assert not mt.mtmd_input_chunk_get_tokens_image(last)

    with wave.open(str(root / "word.wav")) as file:
        assert mt.mtmd_get_audio_sample_rate(loaded.ctx) == file.getframerate()
        samples = np.frombuffer(file.readframes(10**6), np.int16).astype(np.float32) / 32768
    raw = mt.mtmd_bitmap_init_from_audio(len(samples), pointer(samples, ctypes.c_float))
    for bitmap in [loaded.own(raw, mt.mtmd_bitmap_free), loaded.bitmap(root / "word.wav")]:
        assert mt.mtmd_bitmap_is_audio(bitmap) and data_of(bitmap) == samples.tobytes()
        assert (mt.mtmd_bitmap_get_nx(bitmap), mt.mtmd_bitmap_get_ny(bitmap)) == (len(samples), 1)
    (chunk,) = media_of(loaded.tokenize(MARKER, [raw]))
    assert np.array_equal(loaded.rows(chunk), loaded.rows(last))
    assert mt.mtmd_bitmap_is_audio(loaded.bitmap(root / "word.mp3"))
