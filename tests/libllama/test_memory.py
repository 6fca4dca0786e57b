"""Removing and copying sequences. What goes on from them must have the bits of a fresh run."""

import llama_cpp as c
import numpy as np
import pytest
from handles import Context, expected, opened

TOKENS = [(7 * index + 3) % 300 for index in range(200)]
PAGED, WINDOWED, RECURRENT = "llama/model.gguf", "gemma3/model.gguf", "qwen3_5/model.gguf"
ATTENTION = [PAGED, WINDOWED, "mistral-window/hf"]
SHARED = {"n_seq_max": 4, "kv_unified": True}


def feed(context, seq, tokens):
    """Continues a sequence, and gives the last logits."""
    assert context.decode(tokens, seqs=[[seq]] * len(tokens)) == 0
    return context.logits()


def assert_holds(context, seq, tokens, **settings):
    """The sequence is `tokens`, as the logits after one more token show. It then has that too."""
    assert context.last_position(seq) == len(tokens) - 1
    with Context(context.model, **settings) as fresh:
        assert np.array_equal(feed(context, seq, [9]), feed(fresh, 0, [*tokens, 9]))


def span(context, seq):
    return c.llama_memory_seq_pos_min(context.memory, seq), context.last_position(seq)


@pytest.mark.parametrize("path", ATTENTION)
def test_a_sequence_is_cut_anywhere(fixtures, path):
    wanted = expected((fixtures / path).parent)
    with opened(fixtures / path, n_ubatch=32) as context:
        feed(context, 0, wanted["tokens"][:70] + TOKENS)
        assert span(context, 0) == (0, 269)
        assert c.llama_memory_seq_rm(context.memory, 0, 70, -1)
        logits = feed(context, 0, wanted["tokens"][70:])
        assert np.allclose(logits, wanted["last_logits"], atol=0.02)


def test_ranges_are_half_open_and_only_an_end_is_removed(fixtures):
    with opened(fixtures / PAGED, **SHARED) as context:
        feed(context, 0, TOKENS[:50])
        feed(context, 1, TOKENS[:20])
        for p0, p1 in [(50, -1), (7, 7), (9, 3), (60, 70)]:
            assert c.llama_memory_seq_rm(context.memory, 0, p0, p1)
        for seq, p0, p1 in [(0, 10, 49), (0, -1, 10), (-1, 10, 20)]:
            assert not c.llama_memory_seq_rm(context.memory, seq, p0, p1)
        assert [span(context, seq) for seq in range(3)] == [(0, 49), (0, 19), (-1, -1)]
        assert c.llama_memory_seq_rm(context.memory, 0, 40, 50)
        assert c.llama_memory_seq_rm(context.memory, -1, 15, -1)
        assert_holds(context, 0, TOKENS[:15])
        assert_holds(context, 1, TOKENS[:15])


def test_a_sliding_window_goes_back_only_a_little(fixtures):
    with opened(fixtures / WINDOWED, swa_full=False, n_ubatch=16) as context:
        feed(context, 0, TOKENS)
        assert 0 < span(context, 0)[0] <= 200 - 40
        assert not c.llama_memory_seq_rm(context.memory, 0, 100, -1)
        assert c.llama_memory_seq_rm(context.memory, 0, 190, -1)
        assert_holds(context, 0, TOKENS[:190])
        assert c.llama_memory_seq_rm(context.memory, 0, -1, -1)
        assert_holds(context, 0, [])


@pytest.mark.parametrize("rows", [0, 3])
def test_a_recurrent_state_goes_back_by_n_rs_seq(fixtures, rows):
    with opened(fixtures / RECURRENT, n_rs_seq=rows) as context:
        feed(context, 0, TOKENS[:50])
        assert not c.llama_memory_seq_rm(context.memory, 0, 49 - rows, -1)
        assert c.llama_memory_seq_rm(context.memory, 0, 50 - rows, -1)
        assert_holds(context, 0, TOKENS[: 50 - rows])


@pytest.mark.parametrize("path", [*ATTENTION, RECURRENT])
def test_copies_go_their_own_ways(fixtures, path):
    with opened(fixtures / path, **SHARED) as context:
        feed(context, 0, TOKENS[:75])
        feed(context, 2, [1, 2, 3])
        c.llama_memory_seq_cp(context.memory, 0, 1, -1, -1)
        c.llama_memory_seq_cp(context.memory, 0, 2, 0, 75)
        for seq in range(3):
            feed(context, seq, [seq] * 3)
        for seq in range(3):
            assert_holds(context, seq, TOKENS[:75] + [seq] * 3)


@pytest.mark.parametrize("path", ATTENTION)
def test_a_prefix_is_copied_and_then_extended(fixtures, path):
    with opened(fixtures / path, n_ubatch=32, **SHARED) as context:
        feed(context, 0, TOKENS)
        c.llama_memory_seq_cp(context.memory, 0, 1, 0, 45)
        c.llama_memory_seq_cp(context.memory, 0, 2, 0, 45)
        c.llama_memory_seq_cp(context.memory, 0, 2, 45, 90)
        for seq, length in [(1, 45), (2, 90), (0, 200)]:
            assert_holds(context, seq, TOKENS[:length])


@pytest.mark.parametrize(("path", "p0"), [(RECURRENT, 0), (PAGED, 10)])
def test_a_failed_copy_cannot_be_continued(fixtures, errors, path, p0):
    with opened(fixtures / path, **SHARED) as context:
        feed(context, 0, TOKENS[:50])
        c.llama_memory_seq_cp(context.memory, 0, 1, p0, 30)
        assert len(errors) == 1 and span(context, 1) == (-1, -1)
        assert context.decode([9], [30], [[1]]) == -1
        assert_holds(context, 1, [])
        assert_holds(context, 0, TOKENS[:50])


def test_a_shared_prefix_counts_once(fixtures):
    with opened(fixtures / RECURRENT, n_ctx=256, **SHARED) as context:
        feed(context, 0, TOKENS[:193])
        for seq in range(1, 4):
            c.llama_memory_seq_cp(context.memory, 0, seq, -1, -1)
        for _ in range(15):
            assert context.decode([0, 1, 2, 3], seqs=[[0], [1], [2], [3]]) == 0
        assert_holds(context, 3, TOKENS[:193] + [3] * 15)


def test_keeping_and_clearing_give_room_back(fixtures):
    with opened(fixtures / WINDOWED, n_ctx=256, **SHARED) as context:
        for _ in range(20):
            feed(context, 0, TOKENS[:100])
            feed(context, 1, TOKENS[100:])
            c.llama_memory_seq_keep(context.memory, 1)
            assert (span(context, 0), span(context, 1)) == ((-1, -1), (0, 99))
            c.llama_memory_clear(context.memory, False)
            assert span(context, 1) == (-1, -1)


def test_ranges_count_positions_and_not_rows(fixtures):
    with opened(fixtures / "qwen3_vl/model.gguf") as context:
        feed(context, 0, TOKENS[:3])
        rows = np.ones((6, c.llama_model_n_embd_inp(context.model)))
        planes = [[3] * 6, [3, 3, 3, 4, 4, 4], [3, 4, 5] * 2, [0] * 6]
        assert context.decode(embd=rows, pos=np.ravel(planes)) == 0
        assert context.decode([5, 6], [6, 7]) == 0
        logits = context.logits()
        assert c.llama_memory_seq_rm(context.memory, 0, 6, -1) and span(context, 0) == (0, 3)
        assert context.decode([5, 6], [6, 7]) == 0
        assert np.array_equal(context.logits(), logits)
        assert c.llama_memory_seq_rm(context.memory, 0, 3, -1)
        assert_holds(context, 0, TOKENS[:3])


def test_bad_calls_and_shifts_change_nothing(fixtures, errors):
    with opened(fixtures / PAGED) as context:
        feed(context, 0, TOKENS[:10])
        assert not c.llama_memory_can_shift(context.memory)
        assert not c.llama_memory_seq_rm(context.memory, 2**31 - 1, -1, -1)
        assert span(context, -1) == (-1, -1)
        assert c.llama_memory_seq_pos_max(None, 0) == -1
        assert c.llama_get_memory(None) is None
        c.llama_memory_seq_cp(context.memory, 999, 0, -1, -1)
        c.llama_memory_seq_keep(context.memory, 999)
        c.llama_memory_seq_add(context.memory, 0, 0, -1, 5)
        c.llama_memory_seq_div(context.memory, 0, 0, -1, 2)
        assert len(errors) == 9
        assert_holds(context, 0, TOKENS[:10])


def test_an_encoder_has_no_memory(fixtures):
    with opened(fixtures / "bert/model.gguf", embeddings=True) as context:
        assert c.llama_get_memory(context.ctx) is None
