"""Encoding chunks, and decoding them into a context."""

import ctypes

import llama_cpp as ll
import numpy as np
from encoders import MARKER, listed, media_of, pointer
from llama_cpp import mtmd_cpp as mt

NO_CALLBACK = mt.mtmd_helper_post_decode_callback()


def test_a_batch_gives_each_chunks_own_rows(load, media, errors):
    loaded = load("idefics3", batch_max_tokens=40)
    chunks = loaded.tokenize(MARKER, [loaded.bitmap(media / "wide.png")])
    tiles, batch = media_of(chunks), loaded.own(mt.mtmd_batch_init(loaded.ctx), mt.mtmd_batch_free)
    assert mt.mtmd_batch_encode(batch) == 1
    added = [mt.mtmd_batch_add_chunk(batch, it) for it in [listed(chunks)[0], *tiles[:3]]]
    assert added == [1, 0, 0, 2]
    assert not mt.mtmd_batch_get_output_embd(batch, tiles[0])
    assert mt.mtmd_batch_encode(batch) == 0
    assert not mt.mtmd_batch_get_output_embd(batch, tiles[2]) and len(errors) == 4
    rows = [loaded.rows(tile, mt.mtmd_batch_get_output_embd(batch, tile)) for tile in tiles[:2]]
    assert not np.array_equal(*rows) and np.array_equal(rows[0], loaded.rows(tiles[0]))
    assert mt.mtmd_encode(loaded.ctx, mt.mtmd_input_chunk_get_tokens_image(tiles[1])) == 0
    assert np.array_equal(rows[1], loaded.rows(tiles[1], mt.mtmd_get_output_embd(loaded.ctx)))


def test_chunks_are_decoded_one_by_one(load, media):
    loaded = load("qwen3_vl", image_min_tokens=12, image_max_tokens=24)
    chunks = loaded.tokenize(f"See {MARKER} now", [loaded.bitmap(media / "wide.png")])
    wanted = loaded.decode_by_hand(chunks)[-1]
    (before, image, after), end, seen = listed(chunks), ll.llama_pos(), []
    rows = loaded.rows(image)

    @mt.mtmd_helper_post_decode_callback
    def note(batch, _):
        count = batch.n_tokens
        seen.append((count, batch.seq_id[count - 1][0], batch.embd[0], batch.pos[2 * count]))
        return 0

    def single(chunk):
        rest = (end.value, 1, 5, True, ctypes.byref(end))
        return mt.mtmd_helper_eval_chunk_single(loaded.ctx, loaded.lctx, chunk, *rest)

    def encoded(chunk, callback):
        rest = (pointer(rows, ctypes.c_float), end.value, 1, 5, ctypes.byref(end), callback, None)
        return mt.mtmd_helper_decode_image_chunk(loaded.ctx, loaded.lctx, chunk, *rest)

    assert [single(before), encoded(before, NO_CALLBACK)] == [0, -1]
    start, columns = (
        end.value,
        mt.mtmd_image_tokens_get_nx(mt.mtmd_input_chunk_get_tokens_image(image)),
    )
    assert [encoded(image, note), single(after)] == [0, 0]
    assert end.value == mt.mtmd_helper_get_n_pos(chunks) < mt.mtmd_helper_get_n_tokens(chunks)
    assert np.array_equal(loaded.logits(), wanted)
    firsts = range(0, len(rows), 5)
    assert seen == [(len(rows[at:][:5]), 1, rows[at, 0], start + at % columns) for at in firsts]
    assert single(image) == 0
    assert encoded(image, mt.mtmd_helper_post_decode_callback(lambda *_: 7)) == 7


def test_failed_decodes_leave_the_context_usable(load, media, errors):
    loaded = load("idefics3")
    bitmap = loaded.bitmap(media / "square.png")
    chunks = loaded.tokenize(MARKER, [bitmap])
    for fields in [{"n_batch": 0}, {"sequence": 9999}, {"start": -1}, {"start": 2**31 - 2}]:
        assert loaded.evaluate(chunks, **fields)[0] == -1
    assert len(errors) == 4
    code, end = loaded.evaluate(loaded.tokenize(MARKER * 20, [bitmap] * 20), n_batch=512)
    assert code == 1 and end == ll.llama_memory_seq_pos_max(ll.llama_get_memory(loaded.lctx), 0) + 1
    other = load("qwen3_vl")
    assert mt.mtmd_encode_chunk(other.ctx, media_of(chunks)[0]) == 1
    other.lctx = loaded.lctx
    assert other.evaluate(chunks)[0] == -1
    loaded.clear()
    assert loaded.evaluate(chunks) == (0, mt.mtmd_helper_get_n_pos(chunks))
