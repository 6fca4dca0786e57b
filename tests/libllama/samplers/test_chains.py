"""Chains: what they own, sampling from a context, running inside decode, and bad input."""

import ctypes
import re

import llama_cpp as ll
import numpy as np
import pytest
from chains import (
    VOCAB,
    accept,
    apply,
    bias,
    chain,
    draws,
    open_context,
    ranking,
    strings,
    usual,
    usual_survivors,
)
from llama_cpp._internals import CustomSampler

PROMPT = [1, 44, 239, 53, 59]


def address(pointer):
    return ctypes.cast(pointer, ctypes.c_void_p).value


def decode(context, rows):
    """`rows` are (token, position, sequence, whether it has an output)."""
    batch = ll.llama_batch_init(len(rows), 0, 1)
    batch.n_tokens = len(rows)
    for i, (token, position, sequence, wanted) in enumerate(rows):
        batch.token[i], batch.pos[i], batch.logits[i] = token, position, wanted
        batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequence
    assert ll.llama_decode(context, batch) == 0
    ll.llama_batch_free(batch)


def prompt(sequence=0, outputs=1):
    return [(token, i, sequence, i >= len(PROMPT) - outputs) for i, token in enumerate(PROMPT)]


def logits_of(context, row=-1):
    return np.array(ll.llama_get_logits_ith(context, row)[:VOCAB], np.float32)


def test_seeds_reset_clone_and_copy():
    sampler = chain(ll.llama_sampler_init_temp(0.9), ll.llama_sampler_init_dist(7))
    assert ll.llama_sampler_get_seed(sampler) == 7
    first = draws(sampler)
    clone, other = ll.llama_sampler_clone(sampler), ll.llama_sampler_clone(sampler)
    second = draws(sampler)
    assert draws(clone) == second != first != draws(ll.llama_sampler_init_dist(8))
    ll.llama_sampler_copy(other, clone)
    assert draws(clone) == second
    ll.llama_sampler_reset(sampler)
    assert draws(sampler) == first

    random = ll.llama_sampler_init_dist(ll.LLAMA_DEFAULT_SEED)
    seed = ll.llama_sampler_get_seed(random)
    assert seed != ll.LLAMA_DEFAULT_SEED
    assert draws(random) == draws(ll.llama_sampler_init_dist(seed))
    assert ll.llama_sampler_get_seed(ll.llama_sampler_init_greedy()) == ll.LLAMA_DEFAULT_SEED


def test_a_chain_owns_its_members_until_they_are_removed():
    events = []

    def note(event):
        return lambda sampler, *rest: events.append((event, sampler.contents.ctx, *rest))

    table = ll.llama_sampler_i(
        accept=ll.llama_sampler_i_accept(note("accept")),
        reset=ll.llama_sampler_i_reset(note("reset")),
        free=ll.llama_sampler_i_free(note("free")),
    )
    one, two = (ll.llama_sampler_init(ctypes.byref(table), ctx) for ctx in (1, 2))
    sampler = chain(one, *usual(1), two)
    names = [ll.llama_sampler_name(ll.llama_sampler_chain_get(sampler, i)) for i in range(-1, 4)]
    assert names == [b"chain", b"(null)", b"?penalties", b"top-k", b"?typical"]
    assert not ll.llama_sampler_chain_get(one, -1)
    assert not ll.llama_sampler_clone(sampler)
    assert ll.llama_sampler_chain_n(sampler) == 9
    assert address(ll.llama_sampler_chain_remove(sampler, 0)) == address(one)
    assert ll.llama_sampler_chain_n(sampler) == 8
    ll.llama_sampler_reset(accept(sampler, [5]))
    ll.llama_sampler_free(sampler)
    ll.llama_sampler_free(one)
    assert events == [("accept", 2, 5), ("reset", 2), ("free", 2), ("free", 1)]


def test_sample_is_apply_and_accept(context):
    decode(context, prompt())
    logits = logits_of(context)
    fast, plain = chain(*usual(4)), chain(*usual(4))
    sampled = [ll.llama_sampler_sample(fast, context, -1) for _ in range(50)]
    assert sampled == draws(plain, 50, logits) and len(set(sampled)) > 1

    once_each = ll.llama_sampler_init_penalties(VOCAB, 64, 1.0, 0.0, 100.0)
    sampler = chain(once_each, ll.llama_sampler_init_greedy(), timed=True)
    sampled = [ll.llama_sampler_sample(sampler, context, len(PROMPT) - 1) for _ in range(5)]
    assert sampled == ranking(logits)[:5].tolist()
    assert ll.llama_sampler_sample(ll.llama_sampler_init_greedy(), context, -1) == sampled[0]

    totals = ll.llama_perf_sampler(sampler)
    assert totals.n_sample == 5 and totals.t_sample_ms > 0
    assert ll.llama_perf_sampler(fast).t_sample_ms == 0
    ll.llama_perf_sampler_print(sampler)
    ll.llama_perf_sampler_reset(sampler)
    assert ll.llama_perf_sampler(sampler).n_sample == 0


def test_pythons_sampler_sees_every_token_at_its_id(context):
    decode(context, prompt())
    seen = []

    def favour(array):
        entries = array.contents.data[: array.contents.size]
        seen.extend((entry.id, entry.logit) for entry in entries)
        array.contents.data[123].logit = 1000

    custom = CustomSampler(favour)
    sampler = chain(custom.get_sampler(), *usual(1))
    assert ll.llama_sampler_sample(sampler, context, -1) == 123
    assert seen == list(enumerate(logits_of(context).tolist()))
    ll.llama_sampler_reset(sampler)
    ll.llama_sampler_chain_remove(sampler, 0)
    ll.llama_sampler_free(sampler)


def test_a_chain_runs_inside_decode(model):
    sampler = chain(*usual(4))
    context = open_context(model, [(1, address(sampler))])
    decode(context, prompt(0) + prompt(1))
    row, logits = 2 * len(PROMPT) - 1, logits_of(context)
    ids, p = usual_survivors(logits)
    count = ll.llama_get_sampled_candidates_count_ith(context, row)
    assert ll.llama_get_sampled_logits_count_ith(context, row) == count
    assert ll.llama_get_sampled_probs_count_ith(context, -1) == count
    assert ll.llama_get_sampled_candidates_ith(context, row)[:count] == ids
    assert ll.llama_get_sampled_logits_ith(context, row)[:count] == pytest.approx(logits[ids] / 0.8)
    assert ll.llama_get_sampled_probs_ith(context, row)[:count] == pytest.approx(p, rel=1e-5)
    token = ll.llama_get_sampled_token_ith(context, row)
    assert token == apply(chain(*usual(4)), logits).token
    assert ll.llama_sampler_sample(sampler, context, row) == token
    assert ll.llama_perf_sampler(sampler).n_sample == 1

    assert ll.llama_get_sampled_token_ith(context, len(PROMPT) - 1) == ll.LLAMA_TOKEN_NULL
    assert ll.llama_set_sampler(context, 1, None)
    decode(context, [(token, len(PROMPT), 1, True)])
    assert ll.llama_get_sampled_token_ith(context, 0) == ll.LLAMA_TOKEN_NULL
    assert not ll.llama_get_sampled_probs_ith(context, 0)
    assert ll.llama_get_sampled_candidates_count_ith(context, 0) == 0
    ll.llama_free(context)


def test_draws_that_were_not_accepted_are_used_again(context):
    def flat():
        return chain(ll.llama_sampler_init_temp(50), ll.llama_sampler_init_dist(1))

    attached, plain = flat(), flat()
    assert ll.llama_set_sampler(context, 0, attached)
    decode(context, prompt(outputs=4))
    for row in [1, 2]:
        token = ll.llama_sampler_sample(attached, context, row)
        assert token == ll.llama_sampler_sample(plain, context, row)
    decode(context, [(token, len(PROMPT), 0, True)])
    assert ll.llama_get_sampled_token_ith(context, 0) == ll.llama_sampler_sample(plain, context, 0)


def test_a_grammar_in_an_attached_chain_waits_for_sample(context, vocab, pieces):
    grammar = ll.llama_sampler_init_grammar(vocab, b"root ::= [a-z] [0-9]", b"root")
    sampler = chain(ll.llama_sampler_init_top_k(319), grammar, ll.llama_sampler_init_greedy())
    assert ll.llama_set_sampler(context, 0, sampler)
    decode(context, prompt(outputs=2))
    assert ll.llama_get_sampled_token_ith(context, -1) == ll.LLAMA_TOKEN_NULL
    assert ll.llama_get_sampled_candidates_count_ith(context, -1) == 319
    text = b"".join(pieces[ll.llama_sampler_sample(sampler, context, row)] for row in [-2, -1])
    assert re.fullmatch(rb"[a-z][0-9]", text)


def test_bad_input_logs_one_line_and_harms_nothing(context, vocab, errors):
    decode(context, prompt())
    good, stage = chain(ll.llama_sampler_init_greedy()), ll.llama_sampler_init_top_k(3)
    nothing_left = chain(bias([(token, -np.inf) for token in range(VOCAB)]), *usual(1))
    refused = chain(None, ll.llama_sampler_init_greedy())
    look_ahead = (vocab, b'root ::= "a"', b"root", *strings([b"a(?=b)"]), None, 0)
    cases = [
        (lambda: ll.llama_sampler_sample(None, context, -1), -1, "null"),
        (lambda: ll.llama_sampler_sample(good, None, -1), -1, "null"),
        (lambda: ll.llama_sampler_sample(good, context, 0), -1, "0"),
        (lambda: ll.llama_sampler_sample(good, context, 99), -1, "99"),
        (lambda: ll.llama_sampler_sample(stage, context, -1), -1, "no token was selected"),
        (lambda: ll.llama_sampler_sample(nothing_left, context, -1), -1, "no token can be"),
        (lambda: ll.llama_sampler_sample(refused, context, -1), -1, "could not be made"),
        (lambda: apply(good, [0, np.nan, 1]).selected, -1, "NaN"),
        (lambda: apply(good, []).selected, -1, "no candidates"),
        (lambda: ll.llama_sampler_apply(good, None), None, "null"),
        (lambda: ll.llama_sampler_accept(good, -1), None, "not a token"),
        (lambda: ll.llama_sampler_copy(stage, good), None, "different kinds"),
        (lambda: ll.llama_sampler_chain_add(good, good), None, "already holds"),
        (lambda: ll.llama_sampler_chain_n(stage), 0, "not a chain"),
        (lambda: ll.llama_perf_sampler(stage).n_sample, 0, "not a chain"),
        (lambda: address(ll.llama_sampler_chain_get(good, 1)), None, "no member 1"),
        (lambda: address(ll.llama_sampler_chain_remove(good, -1)), None, "no member -1"),
        (lambda: address(ll.llama_sampler_clone(None)), None, "null"),
        (lambda: address(ll.llama_sampler_init_temp(np.nan)), None, "t is NaN"),
        (lambda: address(bias([(VOCAB, 1)])), None, "token 320"),
        (lambda: address(ll.llama_sampler_init_logit_bias(VOCAB, 1, None)), None, "null"),
        (lambda: address(ll.llama_sampler_init_infill(None)), None, "null"),
        (lambda: address(ll.llama_sampler_init_grammar(vocab, b"a ::= b", b"a")), None, "`b`"),
        (lambda: address(ll.llama_sampler_init_grammar(vocab, b"a ::= [x]", b"c")), None, "`c`"),
        (lambda: address(ll.llama_sampler_init_grammar_lazy_patterns(*look_ahead)), None, "look-"),
        (lambda: ll.llama_set_sampler(context, 2, good), False, "no sequence 2"),
        (lambda: ll.llama_set_sampler(context, 0, stage), False, "only a chain"),
        (lambda: ll.llama_get_sampled_token_ith(context, 99), -1, "99"),
        (lambda: ll.llama_get_sampled_probs_count_ith(None, 0), 0, "null"),
    ]
    for call, failure, cause in cases:
        errors.clear()
        assert call() == failure, cause
        assert len(errors) == 1 and cause in errors[0], (cause, errors)
    ll.llama_sampler_free(None)
    assert ll.llama_sampler_sample(good, context, -1) == logits_of(context).argmax()
