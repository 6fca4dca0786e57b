"""Splitting a prompt into chunks, their positions, and saving them."""

import contextlib
import ctypes

import llama_cpp as ll
import numpy as np
from encoders import IMAGE, MARKER, TEXT, described, listed, media_of, text_of
from llama_cpp import mtmd_cpp as mt


def test_markers_and_special_tokens(load, fixtures, media, errors, tmp_path):
    copy = tmp_path / "adds-bos.gguf"
    file, flag = (fixtures / "gemma3-vision/model.gguf").read_bytes(), b"add_bos_token\x07\0\0\0"
    copy.write_bytes(file.replace(flag + b"\0", flag + b"\x01"))
    loaded = load("gemma3-vision", [copy, "mmproj.gguf"], media_marker=b"@@")
    bitmap, image = loaded.bitmap(media / "square.png"), "\n\n<start_of_image>□<end_of_image>\n\n"
    for prompt in ["@@", "<bos>@@"]:
        assert (
            loaded.spelled(loaded.tokenize(prompt, [bitmap], add_special=True)) == "<bos>" + image
        )
    typed, parsed = (loaded.tokenize("@@<bos>", [bitmap], parse_special=it) for it in [False, True])
    bos = ll.llama_vocab_bos(loaded.vocab)
    assert bos not in text_of(listed(typed)[2]) and bos in text_of(listed(parsed)[2])
    assert text_of(listed(typed)[0]) == text_of(listed(parsed)[0])
    assert listed(loaded.tokenize("", [])) == []
    for prompt, bitmaps, code in [("@@@@", [bitmap], 1), (MARKER, [bitmap], 1), ("@@", [None], 2)]:
        assert listed(loaded.tokenize(prompt, bitmaps, code)) == []
    assert len(errors) == 3


def test_image_positions_and_size_bounds(load, errors):
    loaded = load("qwen3_vl", image_min_tokens=4, image_max_tokens=24)
    for size, (columns, rows) in [((160, 96), (5, 3)), ((640, 960), (4, 6)), ((8, 8), (2, 2))]:
        bitmap = loaded.own(mt.mtmd_bitmap_init(*size, None), mt.mtmd_bitmap_free)
        (chunk,) = media_of(loaded.tokenize(MARKER, [bitmap]))
        image, count = mt.mtmd_input_chunk_get_tokens_image(chunk), columns * rows
        assert mt.mtmd_image_tokens_get_nx(image) == columns
        assert mt.mtmd_image_tokens_get_ny(image) == rows
        assert mt.mtmd_image_tokens_get_n_tokens(image) == count
        assert mt.mtmd_image_tokens_get_n_pos(image) == max(columns, rows)
        found = (mt.mtmd_decoder_pos * count)()
        mt.mtmd_helper_image_get_decoder_pos(image, 10, found)
        wanted = [(10, 10 + y, 10 + x, 0) for y in range(rows) for x in range(columns)]
        assert [(at.t, at.y, at.x, at.z) for at in found] == wanted
    assert mt.mtmd_image_tokens_get_decoder_pos(image, 10, count).t == 0 and len(errors) == 1


def saved(chunk):
    size = ctypes.c_size_t()
    assert mt.mtmd_input_chunk_save(chunk, None, 0, ctypes.byref(size)) == 0
    buffer = ctypes.create_string_buffer(size.value)
    assert mt.mtmd_input_chunk_save(chunk, buffer, size.value - 1, None) == -1
    assert mt.mtmd_input_chunk_save(chunk, buffer, size.value, None) == 0
    return buffer.raw


def test_chunks_are_copied_and_saved(load, media, errors):
    loaded = load("qwen3_vl")
    with contextlib.ExitStack() as loaded.stack:
        chunks = loaded.tokenize(MARKER, [loaded.bitmap(media / "wide.png")])
        wanted, rows = [described(it) for it in listed(chunks)], loaded.rows(listed(chunks)[1])
        copies = [mt.mtmd_input_chunk_copy(chunk) for chunk in listed(chunks)]
    assert [described(copy) for copy in copies] == wanted
    assert np.array_equal(loaded.rows(copies[1]), rows)
    for copy in copies:
        blob = saved(copy)
        again = mt.mtmd_input_chunk_load(blob, len(blob))
        assert described(again) == described(copy)
        assert mt.mtmd_encode_chunk(loaded.ctx, again) == (0 if text_of(again) else 1)
        for at in range(len(blob)):
            flipped = blob[:at] + bytes([blob[at] ^ 2]) + blob[at + 1 :]
            assert not mt.mtmd_input_chunk_load(flipped, len(blob))
            assert not mt.mtmd_input_chunk_load(blob, at)
        mt.mtmd_input_chunk_free(again)
        mt.mtmd_input_chunk_free(copy)
    assert any("version 3" in line for line in errors)
    assert not any("internal" in line for line in errors)


def test_chunks_for_testing_bindings(errors):
    chunks = mt.mtmd_test_create_input_chunks()
    wanted = [[TEXT, 5, 5, None, [1, 2, 3, 4, 5]], [IMAGE, 16, 16, b"image_1", []]]
    assert [described(chunk) for chunk in listed(chunks)] == wanted
    assert not mt.mtmd_input_chunks_get(chunks, 2) and len(errors) == 1
    mt.mtmd_input_chunks_free(chunks)
