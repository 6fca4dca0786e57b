"""The stages that read the tokens' text: DRY, infill and grammars."""

import llama_cpp as ll
import numpy as np
import pytest
from chains import VOCAB, accept, apply, strings

END = 2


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
