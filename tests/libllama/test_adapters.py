"""LoRA and activated LoRA, against PEFT's stored results."""

import ctypes

import llama_cpp as c
import numpy as np
import pytest
from gguf import GGUFReader
from handles import Context, expected, mean_error, opened

TOKENS = list(range(20, 40))


@pytest.fixture
def load(fixtures):
    """Gives a context an adapter's handle, which is freed with its model."""

    def load(context, path):
        return c.llama_adapter_lora_init(context.model, bytes(fixtures / "adapters" / path))

    return load


def base_of(fixtures, name):
    base = expected(fixtures / "adapters" / name)["base"]
    return opened(fixtures / base / "model.gguf", n_ubatch=32)


def use(context, *pairs):
    handles = (c.llama_adapter_lora_p_ctypes * len(pairs))(*[handle for handle, _ in pairs])
    scales = (ctypes.c_float * len(pairs))(*[scale for _, scale in pairs])
    return c.llama_set_adapters_lora(context.ctx, handles, len(pairs), scales)


def fresh_logits(context, tokens=TOKENS):
    context.clear()
    return context.all_logits(tokens)


@pytest.mark.parametrize("path", ["plain/adapter.gguf", "plain/peft", "fused/adapter.gguf"])
def test_an_adapter_matches_peft_until_it_is_removed(fixtures, load, path):
    name = path.split("/")[0]
    wanted = expected(fixtures / "adapters" / name)
    tokens = wanted["tokens"]
    with base_of(fixtures, name) as context:
        plain, adapter = fresh_logits(context, tokens), load(context, path)
        assert mean_error(plain, tokens, wanted["logprobs"]) > 0.02
        assert use(context, (adapter, 1)) == 0
        assert mean_error(fresh_logits(context, tokens), tokens, wanted["logprobs"]) < 0.002
        assert c.llama_adapter_get_alora_n_invocation_tokens(adapter) == 0
        assert not c.llama_adapter_get_alora_invocation_tokens(adapter)
        for pairs in [[], [(adapter, 0)]]:
            assert use(context, *pairs) == 0
            assert np.array_equal(fresh_logits(context, tokens), plain)


def test_scaled_adapters_add_up(fixtures, load):
    with base_of(fixtures, "plain") as context:
        first, second = load(context, "plain/adapter.gguf"), load(context, "plain/adapter.gguf")
        assert use(context, (first, 1)) == 0
        whole = fresh_logits(context)
        assert use(context, (first, 0.25), (second, 0.75)) == 0
        assert np.allclose(fresh_logits(context), whole, atol=0.01)


@pytest.mark.parametrize("name", ["activated", "hybrid"])
def test_an_activated_adapter_matches_peft_from_its_trigger_on(fixtures, load, name):
    folder = fixtures / "adapters" / name
    wanted = expected(folder)
    trigger = expected(folder, "peft/adapter_config.json")["alora_invocation_tokens"]
    tokens = wanted["tokens"]
    start = max(at for at in range(len(tokens)) if tokens[at : at + len(trigger)] == trigger)
    with base_of(fixtures, name) as context:
        adapter = load(context, f"{name}/adapter.gguf")
        count = c.llama_adapter_get_alora_n_invocation_tokens(adapter)
        assert c.llama_adapter_get_alora_invocation_tokens(adapter)[:count] == trigger
        before = context.all_logits(tokens[:start])
        assert use(context, (adapter, 1)) == 0
        logits = np.concatenate([before, context.all_logits(tokens[start:])])
        assert mean_error(logits, tokens, wanted["logprobs"]) < 0.002


def test_metadata_is_that_of_the_file(fixtures, load):
    fields = GGUFReader(fixtures / "adapters/plain/adapter.gguf").fields
    with base_of(fixtures, "plain") as context:
        adapter, text = load(context, "plain/adapter.gguf"), ctypes.create_string_buffer(200)
        entries = {}
        for i in range(c.llama_adapter_meta_count(adapter)):
            assert c.llama_adapter_meta_key_by_index(adapter, i, text, 200) == len(text.value)
            key = text.value.decode()
            assert c.llama_adapter_meta_val_str_by_index(adapter, i, text, 200) == len(text.value)
            entries[key] = text.value.decode()
        assert entries.keys() <= fields.keys()
        assert float(entries["adapter.lora.alpha"]) == fields["adapter.lora.alpha"].contents()
        assert c.llama_adapter_meta_val_str(adapter, b"adapter.type", text, 3) == 4
        assert text.value == b"lo"
        assert c.llama_adapter_meta_val_str(adapter, b"absent", text, 200) == -1
        assert c.llama_adapter_meta_key_by_index(adapter, len(entries), text, 200) == -1


def test_refusals_leave_the_adapters_in_use(fixtures, load, errors):
    with base_of(fixtures, "plain") as context, base_of(fixtures, "plain") as other:
        own, foreign = load(context, "plain/peft"), load(other, "plain/peft")
        assert use(context, (own, 1)) == 0
        logits = fresh_logits(context)
        for pairs in [[(foreign, 1)], [(None, 1)], [(own, np.nan)], [(own, 1), (own, 1)]]:
            assert use(context, *pairs) == -1
        assert c.llama_set_adapters_lora(context.ctx, None, 1, None) == -1
        for path in ["absent.gguf", "hybrid/adapter.gguf", "plain/expected.json"]:
            assert not load(context, path)
        assert len(errors) == 8
        assert np.array_equal(fresh_logits(context), logits)


def test_a_context_outlives_its_adapters_and_its_model(fixtures, load):
    path = fixtures / expected(fixtures / "adapters/plain")["base"] / "model.gguf"
    model = c.llama_model_load_from_file(bytes(path), c.llama_model_default_params())
    with Context(model) as context:
        first, second = load(context, "plain/peft"), load(context, "plain/peft")
        assert use(context, (first, 0.5), (second, 0.5)) == 0
        logits = fresh_logits(context)
        c.llama_adapter_lora_free(first)
        c.llama_model_free(model)
        assert np.array_equal(fresh_logits(context), logits)
        size = c.llama_state_get_size(context.ctx)
        state = (ctypes.c_uint8 * size)()
        assert c.llama_state_get_data(context.ctx, state, size) == size
        assert c.llama_state_set_data(context.ctx, state, size) == size
        assert c.llama_perf_context(context.ctx).t_load_ms > 0
