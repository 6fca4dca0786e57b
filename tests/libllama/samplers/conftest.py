"""Whatever loads the library is imported late, since `pytest_configure` must first install it."""

import ctypes

import numpy as np
import pytest


@pytest.fixture(scope="module")
def model(fixtures):
    import llama_cpp as ll

    path = bytes(fixtures / "llama/model.gguf")
    model = ll.llama_model_load_from_file(path, ll.llama_model_default_params())
    yield model
    ll.llama_model_free(model)


@pytest.fixture(scope="module")
def vocab(model):
    import llama_cpp as ll

    return ll.llama_model_get_vocab(model)


@pytest.fixture(scope="module")
def pieces(vocab):
    """By id. Control tokens have no text."""
    import llama_cpp as ll
    from chains import VOCAB

    buffer = ctypes.create_string_buffer(64)

    def piece(token):
        length = ll.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, False)
        return buffer.raw[:length]

    return [piece(token) for token in range(VOCAB)]


@pytest.fixture
def context(model):
    import llama_cpp as ll
    from chains import open_context

    context = open_context(model)
    yield context
    ll.llama_free(context)


@pytest.fixture(params=["by id", "shuffled"])
def order(request):
    from chains import LOGITS

    return None if request.param == "by id" else np.random.default_rng(1).permutation(len(LOGITS))
