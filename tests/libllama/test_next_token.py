"""The next-token (MTP) head in a context of its own, against llama.cpp's stored results."""

import llama_cpp as c
import numpy as np
import pytest
from handles import Context, expected, floats, mean_error, opened
from llama_cpp import llama_cpp_ext as ext

TOKENS = list(range(20, 60))


@pytest.fixture
def target(fixtures):
    path = fixtures / "qwen3_5/model.gguf"
    with opened(path, load_mtp=True, n_ctx=1024, n_ubatch=16, n_rs_seq=4, n_seq_max=2) as context:
        ext.llama_set_embeddings_nextn(context.ctx, True, False)
        yield context


@pytest.fixture
def head(target):
    settings = {"ctx_type": c.LLAMA_CONTEXT_TYPE_MTP, "ctx_other": target.ctx, "n_ubatch": 16}
    with Context(target.model, **settings) as context:
        ext.llama_set_embeddings_nextn(context.ctx, True, True)
        yield context


def states_before(target, tokens):
    """For each of the tokens and the one after them, the state of the row before it."""
    assert target.decode(tokens) == 0
    states = floats(ext.llama_get_embeddings_nextn(target.ctx), len(tokens), target.n_embd)
    return np.pad(states, [(1, 0), (0, 0)])


def state(context, i):
    return floats(ext.llama_get_embeddings_nextn_ith(context.ctx, i), context.n_embd)


def test_the_head_matches_llama_cpp(fixtures, target, head):
    wanted = expected(fixtures / "qwen3_5", "expected-head.json")
    tokens, known = wanted["tokens"], len(wanted["tokens"]) - wanted["chained"]
    logits = [*head.all_logits(tokens[:known], embd=states_before(target, tokens[: known - 1]))]
    for token in tokens[known:]:
        logits.extend(head.all_logits([token], embd=[state(head, -1)]))
    assert mean_error(np.array(logits), tokens, wanted["logprobs"]) < 0.002
    assert np.allclose(logits[-1], wanted["last_logits"], atol=0.02)
    assert not ext.llama_get_ctx_other(head.ctx)


def test_wrong_drafts_are_taken_back_in_both_contexts(target, head):
    states = states_before(target, TOKENS[:-1])
    wanted = [target.all_logits(TOKENS[-1:]), head.all_logits(TOKENS, embd=states)[-1:]]
    assert (c.llama_n_rs_seq(target.ctx), c.llama_n_rs_seq(head.ctx)) == (4, 0)
    target.clear()
    assert target.decode(TOKENS[:-1] + [7] * 4) == 0
    assert c.llama_memory_seq_rm(target.memory, 0, 39, -1)
    assert c.llama_memory_seq_rm(head.memory, 0, 10, -1)
    assert head.decode(TOKENS[10:-1], flags=[0] * 29, embd=states[10:-1]) == 0
    last = [target.all_logits(TOKENS[-1:]), head.all_logits(TOKENS[-1:], embd=states[-1:])]
    assert np.array_equal(last, wanted)


def test_states_are_of_all_rows_or_of_flagged_ones(target, errors):
    states = states_before(target, TOKENS[:3])[1:]
    target.clear()
    assert target.decode([TOKENS[0], 9, TOKENS[1]], seqs=[[1], [0], [1]]) == 0
    assert np.array_equal([state(target, 0), state(target, 2)], states[:2])
    assert not any(ext.llama_get_embeddings_nextn_ith(target.ctx, i) for i in [-1, 3])

    target.clear()
    ext.llama_set_embeddings_nextn(target.ctx, True, True)
    assert target.decode(TOKENS[:3], flags=[0, 1, 1]) == 0
    rows = floats(ext.llama_get_embeddings_nextn(target.ctx), 2, target.n_embd)
    assert np.array_equal(rows, states[1:]) and np.array_equal(state(target, 2), states[2])
    assert not ext.llama_get_embeddings_nextn_ith(target.ctx, 0)

    ext.llama_set_embeddings_nextn(target.ctx, False, False)
    assert target.decode([5]) == 0
    assert not ext.llama_get_embeddings_nextn(target.ctx)
    assert len(errors) == 4


def test_only_the_head_takes_a_state_with_each_token(target, head, errors):
    zeros = np.zeros((1, head.n_embd))
    assert head.decode([5]) == head.decode(embd=zeros) == target.decode([5], embd=zeros) == -1
    ext.llama_set_nextn_layer_offset(head.ctx, 0)
    ext.llama_set_nextn_layer_offset(head.ctx, 1)
    assert len(errors) == 4
    assert head.decode([5], embd=zeros) == 0
