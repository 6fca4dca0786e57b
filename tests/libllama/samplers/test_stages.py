"""Each stage that needs no vocabulary, against its formula in numpy."""

import llama_cpp as ll
import numpy as np
import pytest
from chains import (
    LOGITS,
    accept,
    apply,
    bias,
    chain,
    draws,
    ranking,
    softmax,
    usual,
    usual_survivors,
)

FEW = np.log([0.1, 0.4, 0.05, 0.25, 0.2]).astype(np.float32)


def entropy(p):
    return -np.sum(p * np.log(p))


def test_greedy_and_top_k(order):
    assert apply(ll.llama_sampler_init_greedy(), LOGITS, order).token == LOGITS.argmax()
    # Of two tokens that tie, the earlier in the list goes first.
    listed = np.arange(len(LOGITS)) if order is None else order
    best = listed[ranking(LOGITS[listed])]
    for k in [1, 40, 300, 10**6]:
        result = apply(ll.llama_sampler_init_top_k(k), LOGITS, order)
        assert result.ids == best[:k].tolist() and result.sorted


@pytest.mark.parametrize("p, min_keep", [(0.0, 0), (0.5, 1), (0.5, 200), (0.95, 1)])
def test_top_p(order, p, min_keep):
    best = ranking(LOGITS)
    count = max(min_keep, np.searchsorted(softmax(LOGITS)[best].cumsum(), p) + 1)
    result = apply(ll.llama_sampler_init_top_p(p, min_keep), LOGITS, order)
    assert result.ids == best[:count].tolist()
    np.testing.assert_allclose(result.entries["p"], softmax(LOGITS)[result.ids], rtol=1e-5)


@pytest.mark.parametrize("p, min_keep", [(0.01, 1), (0.5, 30), (2.0, 0)])
def test_min_p(order, p, min_keep):
    count = max(1, min_keep, np.sum(softmax(LOGITS) >= p * softmax(LOGITS).max()))
    result = apply(ll.llama_sampler_init_min_p(p, min_keep), LOGITS, order)
    assert result.ids == ranking(LOGITS)[:count].tolist()


@pytest.mark.parametrize("share, min_keep", [(0.3, 1), (0.9, 1), (0.1, 100)])
def test_typical(order, share, min_keep):
    p = softmax(LOGITS)
    nearest = np.argsort(np.abs(-np.log(p) - entropy(p)))
    count = max(min_keep, np.searchsorted(p[nearest].cumsum(), share, "right") + 1)
    result = apply(ll.llama_sampler_init_typical(share, min_keep), LOGITS, order)
    assert set(result.ids) == set(nearest[:count].tolist())


def test_temperatures(order):
    result = apply(ll.llama_sampler_init_temp(0.7), LOGITS, order)
    np.testing.assert_allclose(result.logits_by_id, LOGITS / 0.7, rtol=1e-6)
    for zero in [0.0, -1.0, 1e-40]:
        assert apply(ll.llama_sampler_init_temp(zero), LOGITS, order).ids == [LOGITS.argmax()]
    temperature = 0.5 + (entropy(softmax(LOGITS)) / np.log(len(LOGITS))) ** 2
    result = apply(ll.llama_sampler_init_temp_ext(1.0, 0.5, 2.0), LOGITS, order)
    np.testing.assert_allclose(result.logits_by_id, LOGITS / temperature, rtol=1e-5)
    expected = softmax(LOGITS / temperature)[result.ids]
    np.testing.assert_allclose(result.entries["p"], expected, rtol=1e-4)


def test_top_n_sigma_leaves_masked_tokens_out_of_its_statistics(order):
    logits = np.where(np.arange(len(LOGITS)) % 3, LOGITS, -np.inf)
    floor = logits.max() - 1.5 * logits[logits > -np.inf].std()
    result = apply(ll.llama_sampler_init_top_n_sigma(1.5), logits, order)
    assert sorted(result.ids) == np.flatnonzero(logits >= floor).tolist()


def test_xtc():
    assert apply(ll.llama_sampler_init_xtc(1.0, 0.15, 1, 0), FEW).ids == [0, 2, 4]
    assert len(apply(ll.llama_sampler_init_xtc(1.0, 0.15, 4, 0), FEW).ids) == 5
    assert len(apply(ll.llama_sampler_init_xtc(1.0, 0.3, 1, 0), FEW).ids) == 5
    sometimes = ll.llama_sampler_init_xtc(0.25, 0.15, 1, 0)
    cuts = sum(len(apply(sometimes, FEW).ids) == 3 for _ in range(1000))
    assert abs(cuts - 250) < 55


def test_penalties_count_a_window(order):
    history = [7, 7, 9, 3, 9, 9, 4000, 11]
    sampler = accept(ll.llama_sampler_init_penalties(len(LOGITS), 6, 1.5, 0.25, 0.5), history)
    counts = np.bincount(history[-6:], minlength=len(LOGITS))
    penalised = np.where(LOGITS > 0, LOGITS / 1.5, LOGITS * 1.5) - 0.25 * counts - 0.5
    expected = np.where(counts > 0, penalised, LOGITS)
    np.testing.assert_allclose(apply(sampler, LOGITS, order).logits_by_id, expected, rtol=1e-6)
    ll.llama_sampler_reset(sampler)
    np.testing.assert_array_equal(apply(sampler, LOGITS, order).logits_by_id, LOGITS)


def test_logit_bias(order):
    expected = LOGITS.copy()
    expected[[3, 5, 300]] += [2.5, -np.inf, -1]
    result = apply(bias([(300, -1), (3, 2.5), (5, -np.inf)]), LOGITS, order)
    np.testing.assert_array_equal(result.logits_by_id, expected)
    assert apply(chain(bias([(9, np.inf)]), *usual(1)), LOGITS, order).token == 9


def test_dist_follows_the_softmax():
    sampler = ll.llama_sampler_init_dist(3)
    np.testing.assert_allclose(apply(sampler, FEW).entries["p"], np.exp(FEW), rtol=1e-5)
    counts, expected = np.bincount(draws(sampler, 4000, FEW)), 4000 * np.exp(FEW)
    # Chi-squared with four degrees of freedom passes 18.5 once in a thousand seeds.
    assert np.sum((counts - expected) ** 2 / expected) < 18.5


@pytest.mark.parametrize("version", [1, 2])
def test_mirostat_cuts_where_its_limit_says(version):
    logits = np.float32(-1.2 * np.log(np.arange(1, 2001)))
    p, limit = softmax(logits), 8.0
    sampler = (
        ll.llama_sampler_init_mirostat(30000, 5, 4.0, 0.1, 50)
        if version == 1
        else ll.llama_sampler_init_mirostat_v2(5, 4.0, 0.1)
    )
    for _ in range(30):
        zipf = (0.2 * 2**limit / (1 - 30000**-0.2)) ** (1 / 1.2)
        count = max(1, int(zipf) if version == 1 else np.sum(-np.log2(p) <= limit))
        result = apply(sampler, logits)
        assert result.ids == list(range(count))
        limit -= 0.1 * (-np.log2(softmax(logits[:count])[result.token]) - 4.0)


def test_adaptive_p_moves_its_aim_by_the_accepted_tokens():
    sampler, p = ll.llama_sampler_init_adaptive_p(0.3, 0.8, 1), softmax(FEW)
    total, weight = 0.3 / 0.2, 1 / 0.2
    for _ in range(10):
        distance = np.abs(p - np.clip(0.6 - total / weight, 0, 1)) / 0.3
        result = apply(sampler, FEW)
        expected = softmax(-10 * distance**2 / (1 + distance))
        np.testing.assert_allclose(result.entries["p"], expected, rtol=1e-4)
        accept(sampler, [result.token])
        total, weight = p[result.token] + 0.8 * total, 1 + 0.8 * weight


def test_the_usual_chain(order):
    result = apply(chain(*usual(1)), LOGITS, order)
    ids, p = usual_survivors(LOGITS)
    assert result.ids == ids and result.token in ids
    np.testing.assert_allclose(result.entries["p"], p, rtol=1e-5)
