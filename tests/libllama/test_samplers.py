"""Samplers, against their formulas in numpy."""

import ctypes
import re
from dataclasses import dataclass

import llama_cpp as ll
import numpy as np
import pytest
from llama_cpp._internals import CustomSampler

ENTRY = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
VOCAB = 320
END = 2
PROMPT = [1, 44, 239, 53, 59]
LOGITS = np.random.default_rng(0).normal(0, 3, 5000).astype(np.float32)
FEW = np.log([0.1, 0.4, 0.05, 0.25, 0.2]).astype(np.float32)


def softmax(logits):
    weights = np.exp(np.float64(logits) - np.max(logits))
    return weights / weights.sum()


def entropy(p):
    return -np.sum(p * np.log(p))


def ranking(logits):
    return np.argsort(-logits, kind="stable")


@dataclass
class Applied:
    entries: np.ndarray
    selected: int
    sorted: bool

    @property
    def ids(self):
        return self.entries["id"][self.entries["logit"] > -np.inf].tolist()

    @property
    def token(self):
        assert self.selected >= 0
        return int(self.entries["id"][self.selected])

    @property
    def logits_by_id(self):
        return np.sort(self.entries, order="id")["logit"]


def apply(sampler, logits, order=None):
    """Reads the result from the caller's own buffer, as the package's batching server does."""
    entries = np.zeros(len(logits), ENTRY)
    entries["id"] = np.arange(len(logits)) if order is None else order
    entries["logit"] = np.asarray(logits)[entries["id"]]
    data = entries.ctypes.data_as(ll.llama_token_data_p)
    array = ll.llama_token_data_array(data, len(entries), -1, False)
    ll.llama_sampler_apply(sampler, ctypes.byref(array))
    return Applied(entries[: array.size], array.selected, array.sorted)


def accept(sampler, tokens):
    for token in tokens:
        ll.llama_sampler_accept(sampler, int(token))
    return sampler


def chain(*members, timed=False):
    params = ll.llama_sampler_chain_default_params()
    assert params.no_perf
    params.no_perf = not timed
    result = ll.llama_sampler_chain_init(params)
    for member in members:
        ll.llama_sampler_chain_add(result, member)
    return result


def usual(seed):
    """What the Llama class builds."""
    return [
        ll.llama_sampler_init_penalties(VOCAB, 64, 1.0, 0.0, 0.0),
        ll.llama_sampler_init_top_k(40),
        ll.llama_sampler_init_typical(1.0, 1),
        ll.llama_sampler_init_top_p(0.95, 1),
        ll.llama_sampler_init_min_p(0.05, 1),
        ll.llama_sampler_init_temp(0.8),
        ll.llama_sampler_init_dist(seed),
    ]


def usual_survivors(logits):
    best = ranking(logits)[:40]
    best = best[: np.searchsorted(softmax(logits[best]).cumsum(), 0.95) + 1]
    best = best[logits[best] >= logits.max() + np.log(0.05)]
    return best.tolist(), softmax(logits[best] / 0.8)


def draws(sampler, count=20, logits=LOGITS[:VOCAB] / 3):
    return [apply(sampler, logits).token for _ in range(count)]


def bias(pairs):
    items = (ll.llama_logit_bias * len(pairs))(*pairs)
    return ll.llama_sampler_init_logit_bias(VOCAB, len(pairs), items)


def strings(items):
    return (ctypes.c_char_p * len(items))(*items), len(items)


def address(pointer):
    return ctypes.cast(pointer, ctypes.c_void_p).value


@pytest.fixture(scope="module")
def model(fixtures):
    path = bytes(fixtures / "llama/model.gguf")
    model = ll.llama_model_load_from_file(path, ll.llama_model_default_params())
    yield model
    ll.llama_model_free(model)


@pytest.fixture(scope="module")
def vocab(model):
    return ll.llama_model_get_vocab(model)


@pytest.fixture(scope="module")
def pieces(vocab):
    """By id. Control tokens have no text."""
    buffer = ctypes.create_string_buffer(64)

    def piece(token):
        length = ll.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, False)
        return buffer.raw[:length]

    return [piece(token) for token in range(VOCAB)]


def open_context(model, configs=()):
    params = ll.llama_context_default_params()
    params.n_ctx, params.n_seq_max = 512, 2
    params.samplers = (ll.llama_sampler_seq_config * len(configs))(*configs)
    params.n_samplers = len(configs)
    return ll.llama_init_from_model(model, params)


@pytest.fixture
def context(model):
    context = open_context(model)
    yield context
    ll.llama_free(context)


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


@pytest.fixture(params=["by id", "shuffled"])
def order(request):
    return None if request.param == "by id" else np.random.default_rng(1).permutation(len(LOGITS))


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


def test_dry_against_a_plain_search(vocab, pieces):
    newline, random = pieces.index(b"\n"), np.random.default_rng(2)
    penalised = 0
    for _ in range(50):
        history = random.choice([70, 71, newline], 40, p=[0.48, 0.48, 0.04]).tolist()
        sampler = ll.llama_sampler_init_dry(vocab, 0.8, 1.75, 2, 30, *strings([b"\n"]))
        recent, expected = history[-30:], np.zeros(VOCAB)
        for end, token in enumerate(recent):
            for n in range(2, end + 1):
                if recent[end - n : end] == recent[-n:] and newline not in [*recent[-n:], token]:
                    expected[token] = min(expected[token], -0.8 * 1.75 ** (n - 2))
        result = apply(accept(sampler, history), np.zeros(VOCAB))
        np.testing.assert_allclose(result.logits_by_id, expected, rtol=1e-5)
        penalised += expected.any()
    assert penalised > 30


def test_dry_breaker_of_several_tokens(vocab, pieces):
    history = [pieces.index(bytes([letter])) for letter in b"x#!yzqx#!yz"]
    for breakers, length in [([], 5), ([b"#!"], 2), ([b"#?"], 5)]:
        sampler = ll.llama_sampler_init_dry(vocab, 1.0, 2.0, 2, 64, *strings(breakers))
        logits = apply(accept(sampler, history), np.zeros(VOCAB)).logits_by_id
        assert logits[pieces.index(b"q")] == -(2.0 ** (length - 2))


def test_infill(vocab, pieces):
    def survivors(shares):
        logits = np.full(VOCAB, -np.inf)
        for piece, share in shares.items():
            logits[END if piece is None else pieces.index(piece)] = np.log(share)
        entries = apply(ll.llama_sampler_init_infill(vocab), logits).entries
        return dict(zip(entries["id"].tolist(), entries["p"].tolist(), strict=True))

    merged = survivors({b" t": 0.3, b" the": 0.15, b"x": 0.4, b"y": 0.15})
    assert merged == pytest.approx({pieces.index(b" t"): 45 / 85, pieces.index(b"x"): 40 / 85})
    assert survivors({b"x": 0.8, None: 0.2}) == {END: 1.0}
    (last,) = survivors({bytes([letter]): 0.1 for letter in b"0123456789"})
    assert ll.llama_vocab_is_eog(vocab, last)


def test_the_usual_chain(order):
    result = apply(chain(*usual(1)), LOGITS, order)
    ids, p = usual_survivors(LOGITS)
    assert result.ids == ids and result.token in ids
    np.testing.assert_allclose(result.entries["p"], p, rtol=1e-5)


def allowed(sampler):
    return set(apply(sampler, np.zeros(VOCAB)).ids)


def starts_of(text, pieces):
    return {token for token, piece in enumerate(pieces) if piece and text.startswith(piece)}


def test_grammar(vocab, pieces, errors):
    source = b'root ::= "no"\nmill ::= "The wheel" | " stones"'
    sampler = ll.llama_sampler_init_grammar(vocab, source, b"mill")
    first = starts_of(b"The wheel", pieces) | starts_of(b" stones", pieces)
    assert allowed(sampler) == first
    accept(sampler, [pieces.index(b"The")])
    copy = ll.llama_sampler_clone(sampler)
    accept(sampler, [pieces.index(b"x")])
    assert len(errors) == 1 and "does not allow" in errors[0]
    assert allowed(sampler) == starts_of(b" wheel", pieces)
    ends = allowed(accept(sampler, [pieces.index(b" wheel")]))
    assert END in ends and all(ll.llama_vocab_is_eog(vocab, token) for token in ends)
    assert allowed(copy) == starts_of(b" wheel", pieces)
    ll.llama_sampler_reset(sampler)
    assert allowed(sampler) == first
    assert len(allowed(ll.llama_sampler_init_grammar(vocab, b"", b"root"))) == VOCAB


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "make, trigger",
    [
        (ll.llama_sampler_init_grammar_lazy, b"heel["),
        (ll.llama_sampler_init_grammar_lazy_patterns, rb" w(he+l)\["),
    ],
)
def test_lazy_grammar_starts_inside_a_token(vocab, pieces, make, trigger):
    source = b'root ::= ("heel[" | "<|im_start|>") "ing"'
    tokens = (ll.llama_token * 1)(1)
    sampler = make(vocab, source, b"root", *strings([trigger]), tokens, 1)
    accept(sampler, [pieces.index(b"The"), pieces.index(b" wheel")])
    assert len(allowed(sampler)) == VOCAB
    assert allowed(accept(sampler, [pieces.index(b"[")])) == starts_of(b"ing", pieces)
    ll.llama_sampler_reset(sampler)
    assert len(allowed(sampler)) == VOCAB
    assert allowed(accept(sampler, [1])) == starts_of(b"ing", pieces)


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
