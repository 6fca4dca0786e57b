"""Small wrappers over the sampler functions, and the inputs that the tests share."""

import ctypes
from dataclasses import dataclass

import llama_cpp as ll
import numpy as np

ENTRY = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
VOCAB = 320
LOGITS = np.random.default_rng(0).normal(0, 3, 5000).astype(np.float32)


def softmax(logits):
    weights = np.exp(np.float64(logits) - np.max(logits))
    return weights / weights.sum()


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


def open_context(model, configs=()):
    params = ll.llama_context_default_params()
    params.n_ctx, params.n_seq_max = 512, 2
    params.samplers = (ll.llama_sampler_seq_config * len(configs))(*configs)
    params.n_samplers = len(configs)
    return ll.llama_init_from_model(model, params)
