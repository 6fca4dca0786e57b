"""Contexts, batches and logits, against transformers' stored results."""

import threading

import llama_cpp as c
import numpy as np
import pytest
from gguf import GGUFReader, dequantize
from handles import Context, context_params, expected, floats, mean_error, opened

TOKENS = [(7 * index + 3) % 300 for index in range(80)]
LAYOUTS = ["llama", "gemma3", "qwen3_5"]


@pytest.fixture
def llama(fixtures):
    with opened(fixtures / "llama/model.gguf", n_seq_max=4, kv_unified=True) as context:
        yield context


@pytest.mark.parametrize("path", [f"{name}/model.gguf" for name in LAYOUTS] + ["gpt-oss/hf"])
def test_logits_match_transformers(fixtures, path):
    wanted = expected((fixtures / path).parent)
    with opened(fixtures / path, n_ubatch=128) as context:
        logits = context.all_logits(wanted["tokens"])
        assert mean_error(logits, wanted["tokens"], wanted["logprobs"]) < 0.002
        assert np.allclose(context.logits(), wanted["last_logits"], atol=0.02)
        assert c.llama_get_model(context.ctx) == context.model


def test_the_context_length_chooses_long_rope(fixtures):
    folder = fixtures / "phi3-long"
    with opened(folder / "model.gguf", n_ctx=512) as long, Context(long.model, n_ctx=128) as short:
        for context, name in [(long, "expected.json"), (short, "short.json")]:
            wanted = expected(folder, name)
            logits = context.all_logits(wanted["tokens"])
            assert mean_error(logits, wanted["tokens"], wanted["logprobs"]) < 0.002


@pytest.mark.parametrize("name", LAYOUTS)
def test_no_bit_depends_on_steps_threads_or_neighbours(fixtures, name):
    with opened(fixtures / name / "model.gguf") as whole:
        logits = whole.all_logits(TOKENS)
        settings = {"n_ubatch": 7, "n_seq_max": 2, "n_threads_batch": 1, "swa_full": False}
        with Context(whole.model, **settings) as context:
            mixed = [token for pair in zip(TOKENS[:70], TOKENS[10:], strict=True) for token in pair]
            assert np.array_equal(context.all_logits(mixed, seqs=[[1], [0]] * 70)[::2], logits[:70])
            for row in range(70, 80):
                c.llama_set_n_threads(context.ctx, row % 3, 999)
                assert context.decode([TOKENS[row]], [row], [[1]]) == 0
                assert np.array_equal(context.logits(), logits[row])
            assert (c.llama_n_threads(context.ctx), c.llama_n_threads_batch(context.ctx)) == (
                1,
                999,
            )


@pytest.mark.parametrize("name", LAYOUTS)
def test_sequences_share_rows_and_then_part(fixtures, name):
    with opened(fixtures / name / "model.gguf", n_seq_max=3, n_ubatch=16) as context:
        seqs = [[2, 0, 1]] * 40 + [[0, 1]] * 2 + [[2], [1], [0]]
        together = context.all_logits(TOKENS[:45], seqs=seqs)
        assert [context.last_position(seq) for seq in range(3)] == [42, 42, 40]
        for seq in range(3):
            rows = [row for row, own in enumerate(seqs) if seq in own]
            assert context.decode([9], seqs=[[seq]]) == 0
            with Context(context.model) as alone:
                logits = alone.all_logits([TOKENS[row] for row in rows] + [9])
            assert np.array_equal(logits, [*together[rows], context.logits()])


def test_outputs_are_the_flagged_rows_in_batch_order(llama, errors):
    logits = llama.all_logits(TOKENS[:6])
    llama.clear()
    assert llama.decode(TOKENS[:6], flags=[0, 1, 0, 0, 1, 0]) == 0
    assert np.array_equal(floats(c.llama_get_logits(llama.ctx), 2, llama.n_vocab), logits[[1, 4]])
    for i, row in [(1, 1), (4, 4), (-1, 4), (-2, 1)]:
        assert np.array_equal(llama.logits(i), logits[row])
    assert not any(c.llama_get_logits_ith(llama.ctx, i) for i in [0, 5, 6, -3, -(2**31)])
    assert llama.decode([1], flags=[0]) == 0
    assert not c.llama_get_logits(llama.ctx)
    assert len(errors) == 6


def test_batches_from_get_one_and_init(llama):
    logits = llama.all_logits(TOKENS[:6])
    llama.clear()
    for part in [TOKENS[:3], TOKENS[3:5]]:
        tokens = (c.llama_token * len(part))(*part)
        batch = c.llama_batch_get_one(tokens, len(part))
        assert not (batch.pos or batch.seq_id or batch.logits or batch.embd)
        assert c.llama_decode(llama.ctx, batch) == 0
    assert np.array_equal(llama.logits(1), logits[4])

    batch = c.llama_batch_init(4, 0, 512)
    assert batch.n_tokens == 0 and not batch.embd and not batch.seq_id[4]
    batch.n_tokens = batch.n_seq_id[0] = batch.logits[0] = 1
    batch.token[0], batch.pos[0] = TOKENS[5], 5
    assert c.llama_decode(llama.ctx, batch) == 0
    c.llama_batch_free(batch)
    assert np.array_equal(llama.logits(0), logits[5])
    assert not c.llama_batch_init(-1, 0, 1).token


def embedded(path, tokens):
    [table] = [tensor for tensor in GGUFReader(path).tensors if tensor.name == "token_embd.weight"]
    return dequantize(table.data, table.tensor_type)[tokens]


def test_embeddings_stand_in_for_tokens(fixtures, llama):
    logits = llama.all_logits(TOKENS)
    rows = embedded(fixtures / "llama/model.gguf", TOKENS)
    assert llama.decode(embd=rows, seqs=[[1]] * 80) == 0
    assert np.array_equal(llama.logits(), logits[-1])


def test_planes_place_embeddings_on_three_axes(fixtures):
    path = fixtures / "qwen3_vl/model.gguf"
    with opened(path, n_ubatch=4) as context:
        logits = context.all_logits(TOKENS[:6])[-1]
        rows = embedded(path, TOKENS[:6])
        stacked = c.llama_model_n_embd_inp(context.model) - context.n_embd
        assert stacked > 0
        rows = np.pad(rows, [(0, 0), (0, stacked)])

        def placed(*planes):
            context.clear()
            assert context.decode(embd=rows, pos=np.ravel([*planes, [0] * 6])) == 0
            return context.logits()

        assert np.array_equal(placed(*[range(6)] * 3), logits)
        time, y, x = [0] * 6, [0, 0, 0, 1, 1, 1], [0, 1, 2] * 2
        assert not np.array_equal(placed(time, y, x), placed(time, x, y))
        assert context.decode([5], [0]) == -1
        assert context.decode([5], [3]) == 0


def test_rows_that_are_not_causal_see_later_ones(fixtures):
    with opened(fixtures / "llama/model.gguf", n_ubatch=2) as context:

        def first_row(last):
            context.clear()
            return context.all_logits([5, 6, 7, last])[0]

        c.llama_set_causal_attn(context.ctx, False)
        assert not np.array_equal(first_row(8), first_row(9))
        c.llama_set_causal_attn(context.ctx, True)
        assert np.array_equal(first_row(8), first_row(9))


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        ({"tokens": []}, "n_tokens"),
        ({"tokens": [1] * 513}, "n_batch"),
        ({"tokens": [1, 99999999]}, "token[1]"),
        ({"tokens": [-1]}, "token[0]"),
        ({"tokens": [1], "pos": [2]}, "position 2"),
        ({"tokens": [1, 2], "pos": [3, 5]}, "position 5"),
        ({"tokens": [1], "pos": [-1], "seqs": [[1]]}, "negative"),
        ({"tokens": [1, 2], "seqs": [[0], [4]]}, "sequence 4"),
        ({"tokens": [1], "seqs": [[-1]]}, "sequence -1"),
        ({"tokens": [1], "seqs": [[]]}, "n_seq_id"),
        ({"tokens": [1], "seqs": [[0, 1]]}, "differ"),
        ({"tokens": [1], "call": c.llama_encode}, "no encoder"),
    ],
)
def test_a_bad_batch_changes_nothing(llama, errors, batch, cause):
    logits = llama.all_logits(TOKENS[:4], seqs=[[3]] * 4)
    assert llama.decode(TOKENS[:3]) == 0
    assert llama.decode(**batch) == -1
    assert len(errors) == 1 and cause in errors[0]
    assert np.array_equal(llama.all_logits(TOKENS[3:4]), logits[3:])


def test_a_batch_without_room_changes_nothing(fixtures):
    with opened(fixtures / "llama/model.gguf", n_seq_max=2, n_ubatch=64) as context:
        assert context.decode([1] * 250) == 0
        assert context.decode([1] * 107, seqs=[[1]] * 100 + [[0]] * 7) == 1
        assert (context.last_position(0), context.last_position(1)) == (249, -1)
        assert context.decode([1] * 262, seqs=[[1]] * 256 + [[0]] * 6) == 0


def test_a_batch_that_branches_fits_whole_or_changes_nothing(fixtures):
    settings = {"n_ctx": 256, "n_seq_max": 3, "kv_unified": True}
    with opened(fixtures / "llama/model.gguf", **settings) as context:
        results = set()
        for shared in range(90, 150, 7):
            context.clear()
            assert context.decode([1] * 250, seqs=[[2]] * 250) == 0
            results.add(
                context.decode([1] * (shared + 60), seqs=[[0, 1]] * shared + [[0], [1]] * 30)
            )
            ends = [context.last_position(seq) for seq in range(2)]
            assert ends in ([-1, -1], [shared + 29] * 2)
        assert results == {0, 1}


def test_an_abort_keeps_the_finished_steps(fixtures):
    answers = iter([False, False, True])
    callback = c.ggml_abort_callback(lambda _: next(answers))
    with opened(fixtures / "llama/model.gguf", n_ubatch=8) as context:
        logits = context.all_logits(TOKENS)
        context.clear()
        c.llama_set_abort_callback(context.ctx, callback, None)
        assert context.decode(TOKENS) == 2
        assert context.last_position() == 15
        c.llama_set_abort_callback(context.ctx, c.ggml_abort_callback(), None)
        assert np.array_equal(context.all_logits(TOKENS[16:]), logits[16:])


def test_sizes_are_rounded_as_in_llama_cpp(llama):
    getters = [c.llama_n_ctx, c.llama_n_ctx_seq, c.llama_n_batch, c.llama_n_ubatch]
    for settings, sizes in [
        ({}, [512, 512, 512, 512]),
        ({"n_ctx": 100, "n_ubatch": 0}, [256, 256, 100, 100]),
        ({"n_ctx": 1000, "n_seq_max": 3, "n_batch": 600}, [1536, 512, 600, 512]),
        ({"n_ctx": 1000, "n_seq_max": 3, "kv_unified": True}, [1024, 1024, 1000, 512]),
    ]:
        with Context(llama.model, n_rs_seq=4, **settings) as context:
            assert [getter(context.ctx) for getter in getters] == sizes
            assert c.llama_n_seq_max(context.ctx) == settings.get("n_seq_max", 1)
            assert c.llama_n_rs_seq(context.ctx) == 0


def test_an_eight_bit_cache_is_close(llama):
    with Context(llama.model, type_k=c.GGML_TYPE_Q8_0, type_v=c.GGML_TYPE_Q8_0) as context:
        assert 0 < np.abs(context.all_logits(TOKENS) - llama.all_logits(TOKENS)).mean() < 0.05


@pytest.mark.parametrize(
    "setting",
    [
        ("rope_freq_base", 123.0),
        ("rope_freq_scale", 0.5),
        ("yarn_attn_factor", 2.0),
        ("type_k", c.GGML_TYPE_Q4_0),
        ("n_seq_max", 257),
        ("n_ctx", 2**32 - 1),
        ("pooling_type", c.LLAMA_POOLING_TYPE_RANK),
        ("attention_type", 7),
        ("ctx_type", c.LLAMA_CONTEXT_TYPE_MTP),
        ("n_samplers", 1),
    ],
    ids=lambda setting: setting[0],
)
def test_what_cannot_be_honoured_is_refused_by_name(llama, errors, setting):
    assert not c.llama_init_from_model(llama.model, context_params(**dict([setting])))
    assert len(errors) == 1 and setting[0].replace("n_samplers", "samplers") in errors[0]


def test_null_handles_give_failure_values(llama, errors):
    assert not c.llama_init_from_model(None, context_params())
    assert c.llama_decode(None, c.llama_batch()) == -1
    assert c.llama_decode(llama.ctx, c.llama_batch(n_tokens=1)) == -1
    assert not (c.llama_get_logits(None) or c.llama_get_model(None) or c.llama_n_ctx(None))
    c.llama_free(None)
    c.llama_batch_free(c.llama_batch())
    assert len(errors) == 6


def test_a_model_without_weights_has_a_context_that_computes_nothing(fixtures, errors):
    model = c.Llama(str(fixtures / "llama/model.gguf"), vocab_only=True, verbose=False)
    tokens = (c.llama_token * 1)(5)
    assert c.llama_decode(model.ctx, c.llama_batch_get_one(tokens, 1)) == -1
    assert "without its weights" in errors[-1]
    model.close()


def test_contexts_of_one_model_compute_on_several_threads(llama):
    logits, results = llama.all_logits(TOKENS), []
    with Context(llama.model, n_ubatch=1) as first, Context(llama.model, n_ubatch=5) as second:
        work = lambda context: results.append(context.all_logits(TOKENS))  # noqa: E731
        threads = [threading.Thread(target=work, args=[context]) for context in (first, second)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert np.array_equal(results, [logits, logits])


def test_rows_are_counted(llama):
    with Context(llama.model, no_perf=False) as context:
        for tokens in [TOKENS, [1], [2]]:
            assert context.decode(tokens) == 0
        counts = c.llama_perf_context(context.ctx)
        assert (counts.n_p_eval, counts.n_eval) == (80, 2)
        assert min(counts.t_load_ms, counts.t_p_eval_ms, counts.t_eval_ms) > 0
        c.llama_perf_context_reset(context.ctx)
        assert c.llama_perf_context(context.ctx).n_p_eval == 0
