"""States, pooling and scores, against sentence-transformers' and transformers' stored results."""

import llama_cpp as c
import numpy as np
import pytest
from handles import Context, context_params, expected, floats, opened


def pooled(context, cases, key, call=c.llama_decode):
    """Of all the cases in one batch, beside what each should give."""
    tokens = [token for case in cases for token in case["tokens"]]
    seqs = [[seq] for seq, case in enumerate(cases) for _ in case["tokens"]]
    assert context.decode(tokens, seqs=seqs, call=call) == 0
    for seq, case in enumerate(cases):
        yield floats(c.llama_get_embeddings_seq(context.ctx, seq), len(case[key])), case[key]


@pytest.mark.parametrize(
    ("path", "key", "pooling"),
    [
        ("bert/model.gguf", "pooled", c.LLAMA_POOLING_TYPE_MEAN),
        ("bert/hf", "output", c.LLAMA_POOLING_TYPE_MEAN),
        ("xlm-roberta/model.gguf", "output", c.LLAMA_POOLING_TYPE_CLS),
        ("xlm-roberta-classifier/model.gguf", "output", c.LLAMA_POOLING_TYPE_RANK),
        ("qwen3-reward/hf", "output", c.LLAMA_POOLING_TYPE_RANK),
    ],
)
def test_a_model_pools_as_its_files_say(fixtures, path, key, pooling):
    cases = expected((fixtures / path).parent)
    settings = {"n_ctx": 2048, "n_ubatch": 16, "n_seq_max": len(cases), "kv_unified": True}
    with opened(fixtures / path, embeddings=True, **settings) as context:
        assert c.llama_pooling_type(context.ctx) == pooling
        for ours, theirs in pooled(context, cases, key):
            assert np.allclose(ours, theirs, atol=0.01)


def test_an_encoder_keeps_nothing_and_takes_whole_inputs(fixtures, errors):
    cases = expected(fixtures / "bert")[:1]
    with opened(fixtures / "bert/model.gguf", embeddings=True) as context:
        for call in [c.llama_encode, c.llama_decode]:
            [(ours, theirs)] = pooled(context, cases, "pooled", call)
            assert np.allclose(ours, theirs, atol=0.01)
        assert not (c.llama_get_embeddings_seq(context.ctx, 1) or c.llama_get_logits(context.ctx))
        assert context.decode([5, 6], [1, 2]) == context.decode([5] * 2000) == -1
        assert len(errors) == 4 and "whole inputs" in errors[3]


def test_each_row_has_a_state(fixtures):
    case = expected(fixtures / "bert")[0]
    count, none = len(case["tokens"]), c.LLAMA_POOLING_TYPE_NONE
    with opened(fixtures / "bert/model.gguf", embeddings=True, pooling_type=none) as context:
        assert context.decode(case["tokens"]) == 0
        states = floats(c.llama_get_embeddings(context.ctx), count, context.n_embd)
        assert np.allclose(states.mean(axis=0), case["pooled"], atol=0.01)
        for i in [0, 2, -1]:
            row = floats(c.llama_get_embeddings_ith(context.ctx, i), context.n_embd)
            assert np.array_equal(row, states[i])
        assert not c.llama_get_embeddings_ith(context.ctx, count)
        assert not c.llama_get_embeddings_seq(context.ctx, 0)


def test_a_decoder_pools_as_asked_and_still_gives_logits(fixtures):
    tokens = list(range(10, 50))
    with opened(fixtures / "llama/model.gguf") as plain:
        assert c.llama_pooling_type(plain.ctx) == c.LLAMA_POOLING_TYPE_NONE
        logits = plain.all_logits(tokens)
        assert not c.llama_get_embeddings(plain.ctx)
        for pooling, pool in [
            (c.LLAMA_POOLING_TYPE_MEAN, lambda states: states.mean(axis=0)),
            (c.LLAMA_POOLING_TYPE_CLS, lambda states: states[0]),
            (c.LLAMA_POOLING_TYPE_LAST, lambda states: states[-1]),
        ]:
            with Context(plain.model, pooling_type=pooling, n_ubatch=16) as context:
                c.llama_set_embeddings(context.ctx, True)
                assert np.array_equal(context.all_logits(tokens), logits)
                states = floats(c.llama_get_embeddings(context.ctx), 40, context.n_embd)
                ours = floats(c.llama_get_embeddings_seq(context.ctx, 0), context.n_embd)
                assert np.allclose(ours, pool(states), atol=1e-5)


def test_embed_has_the_width_of_the_last_dense_layer(fixtures, errors):
    case = expected(fixtures / "bert")[0]
    model = c.Llama(str(fixtures / "bert/hf"), embedding=True, verbose=False)
    model.tokenize = lambda _: case["tokens"]
    assert model.embed("") == pytest.approx(case["output"], abs=0.01)
    assert not c.llama_get_embeddings(model.ctx)
    for pooling in [c.LLAMA_POOLING_TYPE_NONE, c.LLAMA_POOLING_TYPE_CLS]:
        assert not c.llama_init_from_model(model.model, context_params(pooling_type=pooling))
        assert "pooling_type" in errors[-1]
    model.close()


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen3_5"])
def test_a_context_that_embeds_can_be_sampled(fixtures, name):
    tokens, greedy = list(range(10, 50)), c.llama_sampler_init_greedy()
    with opened(fixtures / name / "model.gguf") as plain:
        logits = plain.all_logits(tokens)
        with Context(plain.model, embeddings=True, n_ubatch=16) as context:
            assert context.decode(tokens[:39]) == 0
            assert c.llama_sampler_sample(greedy, context.ctx, -1) == logits[38].argmax()
            assert context.decode(tokens[39:]) == 0
            assert np.array_equal(context.logits(), logits[39])
    c.llama_sampler_free(greedy)
