"""Small wrappers over the C functions, for tests of contexts."""

import contextlib
import ctypes
import json

import llama_cpp as c
import numpy as np


def expected(folder, name="expected.json"):
    return json.loads((folder / name).read_text())


@contextlib.contextmanager
def opened(path, load_mtp=False, **settings):
    """A context, with a model of its own."""
    params = c.llama_model_default_params()
    params.load_mtp = load_mtp
    model = c.llama_model_load_from_file(bytes(path), params)
    assert model
    try:
        with Context(model, **settings) as context:
            yield context
    finally:
        c.llama_model_free(model)


def context_params(**settings):
    params = c.llama_context_default_params()
    for name, value in settings.items():
        assert hasattr(params, name)
        setattr(params, name, value)
    return params


def floats(pointer, *shape):
    assert pointer
    return np.ctypeslib.as_array(pointer, shape).copy()


def mean_error(logits, tokens, logprobs):
    """Of the log probability that each row gives the token after it."""
    logits = logits[: len(tokens) - 1].astype(np.float64)
    ours = logits[np.arange(len(logits)), tokens[1:]] - np.log(np.exp(logits).sum(axis=1))
    return np.abs(ours - logprobs).mean()


class Context:
    def __init__(self, model, **settings):
        self.model = model
        self.ctx = c.llama_init_from_model(model, context_params(**settings))
        assert self.ctx
        self.memory = c.llama_get_memory(self.ctx)
        self.n_vocab = c.llama_vocab_n_tokens(c.llama_model_get_vocab(model))
        self.n_embd = c.llama_model_n_embd(model)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        c.llama_free(self.ctx)

    def decode(self, tokens=None, pos=None, seqs=None, flags=None, embd=None, call=c.llama_decode):
        """What is left out is null in the batch. Each of `seqs` is a row's list of sequences."""
        kept = []

        def array(kind, values):
            if values is None:
                return None
            kept.append((kind * len(values))(*values))
            return kept[-1]

        batch = c.llama_batch(
            n_tokens=len(embd if tokens is None else tokens),
            token=array(c.llama_token, tokens),
            embd=array(ctypes.c_float, None if embd is None else np.ravel(embd)),
            pos=array(c.llama_pos, pos),
            n_seq_id=array(ctypes.c_int32, seqs and [len(row) for row in seqs]),
            seq_id=array(
                ctypes.POINTER(c.llama_seq_id),
                seqs and [array(c.llama_seq_id, row) for row in seqs],
            ),
            logits=array(ctypes.c_int8, flags),
        )
        return call(self.ctx, batch)

    def logits(self, i=-1):
        return floats(c.llama_get_logits_ith(self.ctx, i), self.n_vocab)

    def all_logits(self, tokens, **batch):
        assert self.decode(tokens, flags=[1] * len(tokens), **batch) == 0
        return floats(c.llama_get_logits(self.ctx), len(tokens), self.n_vocab)

    def last_position(self, seq=0):
        return c.llama_memory_seq_pos_max(self.memory, seq)

    def clear(self):
        c.llama_memory_clear(self.memory, True)
