"""Saved state. What goes on from it must have the bits of a fresh run."""

import ctypes
import shutil
import struct

import llama_cpp as c
import numpy as np
import pytest
from handles import Context, expected, opened
from test_memory import PAGED, RECURRENT, SHARED, TOKENS, WINDOWED, assert_holds, feed

LAYOUTS = [PAGED, WINDOWED, RECURRENT, "mistral-window/hf", "gemma4/hf", "qwen3_5-options/hf"]
INT8 = {"type_k": c.GGML_TYPE_Q8_0, "type_v": c.GGML_TYPE_Q8_0}
PARTIAL = c.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


def buffer(contents):
    return (ctypes.c_uint8 * len(contents)).from_buffer_copy(contents)


def saved(context, get_size, get_data, *selection):
    size = get_size(context.ctx, *selection)
    out = buffer(bytes(size))
    assert get_data(context.ctx, out, size, *selection) == size > 0
    return bytes(out)


def save(context):
    return saved(context, c.llama_state_get_size, c.llama_state_get_data)


def save_seq(context, seq):
    return saved(context, c.llama_state_seq_get_size, c.llama_state_seq_get_data, seq)


def save_ext(context, seq, flags):
    return saved(
        context, c.llama_state_seq_get_size_ext, c.llama_state_seq_get_data_ext, seq, flags
    )


def load(context, blob):
    return c.llama_state_set_data(context.ctx, buffer(blob), len(blob))


def load_seq(context, blob, seq):
    return c.llama_state_seq_set_data(context.ctx, buffer(blob), len(blob), seq)


def load_ext(context, blob, seq, flags):
    return c.llama_state_seq_set_data_ext(context.ctx, buffer(blob), len(blob), seq, flags)


@pytest.mark.parametrize("cache", [{}, INT8], ids=["f16", "int8"])
@pytest.mark.parametrize("path", LAYOUTS)
def test_a_context_moves_whole_and_its_sequences_still_share(fixtures, path, cache):
    settings = {"n_ctx": 256, **SHARED, **cache}
    with opened(fixtures / path, **settings) as source:
        feed(source, 0, TOKENS)
        for seq in [1, 3]:
            c.llama_memory_seq_cp(source.memory, 0, seq, -1, -1)
        feed(source, 3, [4, 5])
        feed(source, 0, [6])
        blob = save(source)
        with Context(source.model, **settings) as target:
            feed(target, 2, TOKENS[::-1])
            assert load(target, blob + b"more") == len(blob)
            assert save(target) == blob
            for seq, tokens in enumerate([[*TOKENS, 6], TOKENS, [], [*TOKENS, 4, 5]]):
                assert_holds(target, seq, tokens, **cache)


@pytest.mark.parametrize("swa_full", [True, False])
@pytest.mark.parametrize("path", LAYOUTS[:4])
def test_a_sequence_moves_to_another_number_and_context(fixtures, path, swa_full):
    with (
        opened(fixtures / path, swa_full=swa_full, n_ubatch=16) as source,
        Context(source.model, swa_full=not swa_full, **SHARED) as target,
    ):
        feed(target, 0, TOKENS[5:50])
        for length in [0, 1, 64, 150]:
            source.clear()
            if length:
                feed(source, 0, TOKENS[:length])
            blob = save_seq(source, 0)
            assert load_seq(target, blob, 2) == len(blob)
            assert_holds(target, 2, TOKENS[:length])
        assert_holds(target, 0, TOKENS[5:50])


@pytest.mark.parametrize(("path", "length"), [(WINDOWED, 20), (RECURRENT, 147)])
def test_a_restored_sequence_goes_back_as_far_as_the_saved_one(fixtures, path, length):
    with opened(fixtures / path, n_rs_seq=4, n_ubatch=32, **SHARED) as context:
        feed(context, 0, TOKENS[:150])
        assert load_seq(context, save_seq(context, 0), 1)
        assert c.llama_memory_seq_rm(context.memory, 1, length, -1)
        assert_holds(context, 1, TOKENS[:length])


@pytest.mark.parametrize("flags", [PARTIAL, PARTIAL | c.LLAMA_STATE_SEQ_FLAGS_ON_DEVICE])
@pytest.mark.parametrize("path", LAYOUTS[:4])
def test_a_partial_state_takes_a_sequence_back(fixtures, path, flags):
    with opened(fixtures / path, swa_full=False, n_ubatch=16, **SHARED) as context:
        feed(context, 0, TOKENS[:110])
        blob = save_ext(context, 0, flags)
        if path in [WINDOWED, RECURRENT]:
            assert len(blob) < len(save_ext(context, 0, 0))
        feed(context, 0, TOKENS[110:])
        c.llama_memory_seq_cp(context.memory, 0, 1, -1, -1)
        assert load_ext(context, blob, 0, flags) == len(blob)
        assert c.llama_memory_seq_rm(context.memory, 0, 110, -1)
        assert_holds(context, 0, TOKENS[:110])
        assert_holds(context, 1, TOKENS)


def test_a_state_of_the_wrong_kind_or_size_is_refused(fixtures, errors):
    with opened(fixtures / RECURRENT, **SHARED) as source:
        feed(source, 3, TOKENS * 2)
        whole, one, part = save(source), save_seq(source, 3), save_ext(source, 3, PARTIAL)
        with Context(source.model, n_ctx=256, **SHARED) as small:
            assert not load(small, whole) and "400 tokens" in errors[-1]
            feed(small, 0, TOKENS)
            feed(small, 1, TOKENS[::-1])
            assert not load_seq(small, save_seq(small, 0), 2) and "no room" in errors[-1]
            assert load_seq(small, save_seq(small, 0), 1)
            assert_holds(small, 1, TOKENS)
        with Context(source.model) as single:
            assert not load(single, whole) and "no sequence 3" in errors[-1]
        with Context(source.model, **INT8) as other:
            assert not load_seq(other, one, 0) and "cache type" in errors[-1]
        assert not load_ext(source, part, 0, PARTIAL) and "400 tokens" in errors[-1]
        assert not load_ext(source, one, 0, 4) and "flags" in errors[-1]
        assert not any([load(source, one), load_seq(source, whole, 3), load_seq(source, part, 3)])
        assert_holds(source, 3, TOKENS * 2)


def test_a_damaged_state_is_refused_and_changes_nothing(fixtures, errors):
    with opened(fixtures / PAGED) as context:
        feed(context, 0, TOKENS[:5])
        blob = save(context)
        feed(context, 0, TOKENS[5:9])
        places = [*range(160), *range(160, len(blob), 97), len(blob) - 1]
        for at in places:
            assert not load(context, blob[:at])
            assert not load(context, blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :])
        assert len(errors) == 2 * len(places)
        assert not load(context, blob[:8] + b"\x09" + blob[9:]) and "version 9" in errors[-1]
        assert not c.llama_state_set_data(context.ctx, None, 100)
        assert not c.llama_state_get_data(context.ctx, buffer(blob), len(blob))
        assert not c.llama_state_get_size(None) and not c.llama_state_seq_get_size(context.ctx, -1)
        assert_holds(context, 0, TOKENS[:9])


def test_only_the_same_model_opens_a_state(fixtures, tmp_path, errors):
    with opened(fixtures / "qwen3/hf") as context:
        feed(context, 0, TOKENS[:5])
        blob = save(context)
    folder = shutil.copytree(fixtures / "qwen3/hf", tmp_path / "moved")
    with opened(folder) as moved:
        assert load(moved, blob)
    weights = folder / "model.safetensors"
    contents = bytearray(weights.read_bytes())
    contents[-2] ^= 1
    weights.write_bytes(contents)
    for other in [folder, fixtures / PAGED]:
        with opened(other) as context:
            assert not load(context, blob) and "another model" in errors[-1]


def test_keys_of_the_other_long_rope_are_refused(fixtures, errors):
    with opened(fixtures / "phi3-long/hf", n_ctx=128) as short:
        feed(short, 0, TOKENS[:5])
        with Context(short.model, n_ctx=1024) as long:
            assert not load(long, save(short)) and "LongRoPE" in errors[-1]


def load_file(call, context, path, *seq, capacity=200):
    """The saved tokens, or None."""
    tokens, count = (c.llama_token * capacity)(), ctypes.c_size_t()
    found = call(context.ctx, bytes(path), *seq, tokens, capacity, ctypes.byref(count))
    return tokens[: count.value] if found else None


def test_files_hold_tokens_too(fixtures, tmp_path):
    whole, one = tmp_path / "whole", tmp_path / "one"
    tokens = (c.llama_token * 40)(*TOKENS[:40])
    with opened(fixtures / RECURRENT, **SHARED) as context:
        feed(context, 0, TOKENS[:40])
        whole.write_text("older")
        assert c.llama_state_save_file(context.ctx, bytes(whole), tokens, 40)
        size = c.llama_state_seq_save_file(context.ctx, bytes(one), 0, tokens, 40)
        assert size == one.stat().st_size
        for path in [tmp_path, tmp_path / "no/folder"]:
            assert not c.llama_state_save_file(context.ctx, bytes(path), tokens, 40)
        assert sorted(tmp_path.iterdir()) == [one, whole]

        context.clear()
        count = ctypes.c_size_t()
        assert c.llama_state_seq_load_file(context.ctx, bytes(one), 0, None, 0, ctypes.byref(count))
        assert load_file(c.llama_state_load_file, context, whole, capacity=39) is None
        for path in [tmp_path / "missing", fixtures / PAGED, one]:
            assert load_file(c.llama_state_load_file, context, path) is None
        assert (count.value, context.last_position()) == (40, -1)

        assert load_file(c.llama_state_load_file, context, whole) == TOKENS[:40]
        assert load_file(c.llama_state_seq_load_file, context, one, 1) == TOKENS[:40]
        assert_holds(context, 0, TOKENS[:40])
        assert_holds(context, 1, TOKENS[:40])


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_the_old_names_work(fixtures, tmp_path):
    with opened(fixtures / PAGED) as context:
        feed(context, 0, TOKENS[:40])
        out = buffer(bytes(c.llama_get_state_size(context.ctx)))
        assert c.llama_copy_state_data(context.ctx, out) == len(out)
        assert c.llama_save_session_file(context.ctx, bytes(tmp_path / "file"), None, 0)
        context.clear()
        assert c.llama_set_state_data(context.ctx, out) == len(out)
        assert_holds(context, 0, TOKENS[:40])
        assert load_file(c.llama_load_session_file, context, tmp_path / "file") == []
        assert_holds(context, 0, TOKENS[:40])


@pytest.mark.parametrize(
    ("file", "path", "cache", "tolerance"),
    [
        ("paged", PAGED, {}, 0.02),
        ("windowed", "gpt-oss/hf", {}, 0.02),
        ("recurrent", RECURRENT, {}, 0.02),
        ("int8", PAGED, INT8, 0.2),
    ],
)
def test_states_of_version_1_still_open(fixtures, file, path, cache, tolerance):
    """The files are never made again. Each goes on to transformers' logits."""
    wanted = expected((fixtures / path).parent)
    with opened(fixtures / path, **SHARED, **cache) as context:
        tokens = load_file(c.llama_state_load_file, context, fixtures / f"states/{file}.v1")
        assert tokens and tokens == wanted["tokens"][: len(tokens)]
        for seq, length in enumerate([len(tokens), len(tokens) - 2]):
            assert context.last_position(seq) == length - 1
            rest = wanted["tokens"][length : length + 11]
            logits = context.all_logits(rest[:-1], seqs=[[seq]] * 10).astype(np.float64)
            ours = logits[np.arange(10), rest[1:]] - np.log(np.exp(logits).sum(axis=1))
            assert np.abs(ours - wanted["logprobs"][length : length + 10]).max() < tolerance


def test_saved_rows_are_the_keys_and_values_of_transformers(fixtures):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(fixtures / "llama/hf", dtype="float32")
    layers = model.requires_grad_(False)(torch.tensor([TOKENS[:40]])).past_key_values.layers
    theirs = np.array([[it.keys[0].numpy(), it.values[0].numpy()] for it in layers])
    with opened(fixtures / "llama/hf") as context:
        feed(context, 0, TOKENS[:40])
        blob = save(context)
    assert struct.unpack_from("<8sIQ", blob) == (b"TMSTATE\0", 1, len(blob))
    ours = np.frombuffer(blob[-32 - 2 * theirs.size : -32], "<f2")
    # Layer, slot, head, key or value, element.
    assert np.allclose(ours, theirs.transpose(0, 3, 2, 1, 4).ravel(), atol=0.02)
