"""`n_gpu_layers` and TOKENMILL_DEVICE."""

import os
from contextlib import closing

import llama_cpp
import numpy as np
import pytest
from llama_cpp import Llama

# Of a logit.
TOLERANCE = 0.02
TOKENS = list(range(10, 50))


@pytest.fixture
def load(fixtures):
    def load(layers):
        path = str(fixtures / "llama/model.gguf")
        return closing(Llama(path, n_gpu_layers=layers, logits_all=True, verbose=False))

    return load


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setenv("TOKENMILL_DEVICE", "gpu")
    if not llama_cpp.llama_supports_gpu_offload():
        absent = pytest.fail if os.environ.get("TOKENMILL_TEST_GPU") else pytest.skip
        absent("no GPU; see scripts/install_lavapipe.sh")


@pytest.mark.parametrize("layers", [1, -1])
def test_layers_on_a_gpu_go_on_from_the_cpus_state(gpu, load, layers):
    with load(0) as on_cpu, load(layers) as on_gpu:
        on_cpu.eval(TOKENS)
        on_gpu.load_state(on_cpu.save_state())
        on_cpu.eval(TOKENS)
        on_gpu.eval(TOKENS)
        found, expected = (np.array(it.eval_logits)[len(TOKENS) :] for it in (on_gpu, on_cpu))
    assert 0 < np.abs(found - expected).max() <= TOLERANCE


@pytest.mark.parametrize(("device", "words"), [("gpu:99", "gpu:99"), ("tpu", "give auto, cpu")])
def test_a_device_that_is_not_there_is_an_error(load, monkeypatch, errors, device, words):
    monkeypatch.setenv("TOKENMILL_DEVICE", device)
    with pytest.raises(ValueError, match="Failed to load"):
        load(-1)
    assert words in errors[0]
