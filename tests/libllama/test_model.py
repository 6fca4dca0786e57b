"""Loading and describing models, chat templates, and the functions that need no model."""

import ctypes
import json
import shutil
import subprocess
import sys

import gguf
import jinja2
import llama_cpp as lib
import numpy as np
import pytest
import survey
from survey import apply_template, loaded, written

pytestmark = pytest.mark.filterwarnings("ignore:llama_.* is deprecated")


def load(path, **settings):
    params = lib.llama_model_default_params()
    for name, value in settings.items():
        setattr(params, name, value)
    return lib.llama_model_load_from_file(bytes(path), params)


def overrides(*items):
    array = (lib.llama_model_kv_override * (len(items) + 1))()
    for slot, (key, tag, field, value) in zip(array, items, strict=False):
        slot.key, slot.tag = key, tag
        setattr(slot.value, field, value)
    return array


def assert_is_the_llama_fixture(model):
    expected = survey.recorded("model llama")
    assert lib.llama_model_n_params(model) == expected["n_params"]
    assert lib.llama_n_ctx_train(model) == expected["n_ctx_train"]
    assert lib.llama_n_embd(model) == expected["n_embd"]
    assert lib.llama_n_layer(model) == expected["n_layer"]
    assert lib.llama_n_head(model) == expected["n_head"]
    lib.llama_free_model(model)


@pytest.fixture
def tiny(fixtures):
    return fixtures / "llama/model.gguf"


def test_defaults_names_and_limits_are_those_of_llama_cpp():
    assert survey.library_facts() == survey.recorded("library")
    for mode in range(-1, 5):
        assert lib.llama_load_mode_from_str(lib.llama_load_mode_name(mode)) == mode
    assert lib.llama_load_mode_name(5) is None
    assert lib.llama_flash_attn_type_name(2) is None


@pytest.mark.parametrize("name", survey.MODELS)
def test_a_model_is_described_as_llama_cpp_describes_it(name, fixtures):
    expected = survey.recorded(f"model {name}")
    with loaded(fixtures / name / "model.gguf") as model:
        assert survey.model_facts(model) == expected
    with loaded(fixtures / name / "hf") as model:
        found = survey.model_facts(model)
    if "bert" in name:
        # The limits in sentence_bert_config.json and tokenizer_config.json, which GGUF drops.
        expected["n_ctx_train"] = 96 if name == "bert" else 128
    if name == "bert":
        dense = json.loads((fixtures / "bert/hf/2_Dense/config.json").read_text())
        expected["n_embd"] = expected["n_embd_out"] = dense["out_features"]
    # A folder has other tensors and keys than its conversion.
    for key in set(expected) - {"ftype", "size", "n_params", "metadata"}:
        assert found[key] == expected[key], key


def test_a_folder_has_the_metadata_that_callers_read(fixtures, tiny):
    with loaded(fixtures / "llama/hf") as folder, loaded(tiny) as file:
        found, expected = survey.metadata(folder), survey.metadata(file)
        assert written(lib.llama_model_desc, folder) == "llama 127K BF16"
    for key in ["general.architecture", "llama.context_length", "tokenizer.chat_template"]:
        assert found[key] == expected[key]


def test_metadata_is_written_like_snprintf(tiny, errors):
    buffer = ctypes.create_string_buffer(b"x" * 7)
    with loaded(tiny) as model:
        assert written(lib.llama_model_meta_val_str, model, b"llama.block_count") == "2"
        assert lib.llama_model_meta_val_str(model, b"general.architecture", buffer, 4) == 5
        assert buffer.raw == b"lla\0xxx\0"
        assert lib.llama_model_meta_val_str(model, b"tokenizer.ggml.tokens", buffer, 4) == -1
        assert buffer.value == b""
        for index in [-1, lib.llama_model_meta_count(model)]:
            assert lib.llama_model_meta_key_by_index(model, index, buffer, 4) == -1
            assert lib.llama_model_meta_val_str_by_index(model, index, buffer, 4) == -1
        assert lib.llama_model_chat_template(model, b"tool_use") is None
    assert errors == []


def test_parts_load_by_one_name_or_by_any_names(fixtures, tmp_path, errors):
    parts = sorted((fixtures / "llama").glob("split-*.gguf"))
    params = lib.llama_model_default_params()
    assert_is_the_llama_fixture(lib.llama_load_model_from_file(bytes(parts[0]), params))
    copies = [bytes(shutil.copy(part, tmp_path / f"part{n}")) for n, part in enumerate(parts)]

    def from_splits(paths):
        array = (ctypes.c_char_p * len(paths))(*paths)
        return lib.llama_model_load_from_splits(array, len(paths), params)

    assert_is_the_llama_fixture(from_splits(copies))
    for paths, cause in [(copies[::-1], "part 3 of 3"), (copies[:2], "of 2"), ([], "is empty")]:
        assert not from_splits(paths)
        assert cause in errors.pop()


def test_a_stream_loads_even_if_its_file_is_gone(tiny, tmp_path, errors):
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    copy = shutil.copy(tiny, tmp_path / "model.gguf")
    stream = ctypes.c_void_p(libc.fopen(bytes(copy), b"rb"))
    copy.unlink()
    params = lib.llama_model_default_params()
    assert_is_the_llama_fixture(lib.llama_model_load_from_file_ptr(stream, params))
    libc.fgetc(stream)
    assert not lib.llama_model_load_from_file_ptr(stream, params)
    assert "at byte 1" in errors.pop()
    assert libc.fclose(stream) == 0


def test_overrides_of_each_type_take_effect(tiny):
    changes = overrides(
        (b"llama.context_length", lib.LLAMA_KV_OVERRIDE_TYPE_INT, "val_i64", 77),
        (b"llama.rope.scaling.factor", lib.LLAMA_KV_OVERRIDE_TYPE_FLOAT, "val_f64", 4.0),
        (b"llama.rope.scaling.type", lib.LLAMA_KV_OVERRIDE_TYPE_STR, "val_str", b"linear"),
        (b"tokenizer.ggml.add_bos_token", lib.LLAMA_KV_OVERRIDE_TYPE_BOOL, "val_bool", True),
    )
    with loaded(tiny, kv_overrides=changes) as model:
        assert lib.llama_model_n_ctx_train(model) == 77
        assert lib.llama_model_rope_freq_scale_train(model) == 0.25
        assert survey.tokenize(lib.llama_model_get_vocab(model), b"", True) == [1]


def test_progress_is_reported_and_can_cancel(tiny, errors):
    seen = []
    report = lib.llama_progress_callback(lambda done, data: seen.append((done, data)) or True)
    with loaded(tiny, progress_callback=report, progress_callback_user_data=5):
        assert (seen[0], seen[-1]) == ((0, 5), (1, 5))
    assert not load(tiny, progress_callback=lib.llama_progress_callback(lambda *_: False))
    assert "cancelled" in errors.pop()


def test_a_model_can_be_described_without_its_weights(tiny):
    assert_is_the_llama_fixture(load(tiny, no_alloc=True))
    with loaded(tiny, vocab_only=True) as model:
        assert lib.llama_model_n_layer(model) == 0
        assert survey.metadata(model)["llama.block_count"] == "2"


def test_a_model_without_its_weights_knows_the_width_of_its_towers_rows(fixtures):
    path, widths = fixtures / "qwen3_vl/model.gguf", []
    for no_alloc in [False, True]:
        with loaded(path, no_alloc=no_alloc) as model:
            widths.append((lib.llama_model_n_embd_inp(model), lib.llama_model_n_embd(model)))
    assert widths[0] == widths[1] and widths[0][0] > widths[0][1]


def test_check_tensors_finds_a_value_that_is_not_finite(tiny, tmp_path, errors):
    assert_is_the_llama_fixture(load(tiny, check_tensors=True))
    damaged = shutil.copy(tiny, tmp_path / "damaged.gguf")
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(damaged, "r+").tensors}
    tensors["token_embd.weight"].view(np.uint8)[-1, -2:] = 0xFF
    assert not load(damaged, check_tensors=True)
    assert "token_embd.weight is not finite" in errors.pop()


def test_a_load_that_fails_names_its_cause_once(fixtures, tiny, tmp_path, errors):
    (tmp_path / "cut.gguf").write_bytes(tiny.read_bytes()[:-1000])
    layers = (b"llama.block_count", lib.LLAMA_KV_OVERRIDE_TYPE_STR, "val_str", b"two")
    device = (ctypes.c_void_p * 2)(1, None)
    cases = [
        (tmp_path / "absent.gguf", {}, "absent.gguf"),
        (tmp_path / "cut.gguf", {}, "cut short"),
        (fixtures / "idefics3/mmproj.gguf", {}, "mmproj"),
        (tiny, {"load_mode": 9}, "load_mode 9"),
        (tiny, {"devices": ctypes.addressof(device)}, "devices"),
        (tiny, {"kv_overrides": overrides(layers)}, "llama.block_count"),
        (tiny, {"kv_overrides": overrides((b"key", 9, "val_i64", 1))}, "tag 9"),
        (fixtures / "llama/hf", {"kv_overrides": overrides(layers)}, "folder"),
    ]
    for path, settings, cause in cases:
        assert not load(path, **settings)
        assert len(errors) == 1 and cause in errors.pop()
    assert not lib.llama_model_load_from_file(None, lib.llama_model_default_params())
    assert lib.llama_model_n_embd(None) == 0
    lib.llama_model_free(None)
    assert errors == [
        "llama_model_load_from_file: path_model is null\n",
        "llama_model_n_embd: model is null\n",
    ]


def test_built_in_formats_write_what_llama_cpp_writes():
    names = (ctypes.c_char_p * lib.llama_chat_builtin_templates(None, 0))()
    lib.llama_chat_builtin_templates(names, len(names))
    assert [name.decode() for name in names] == survey.FORMATS
    for name in names:
        assert apply_template(name) == survey.recorded(f"format {name.decode()}")
    assert apply_template(None) == survey.recorded("format chatml")


@pytest.mark.parametrize("opens_reply", [False, True])
def test_a_template_is_rendered_as_jinja_renders_it(opens_reply, fixtures, tmp_path, errors):
    source = (
        "{{ bos_token }}{% for m in messages %}[{{ m.role | upper }}] {{ m.content | trim }}"
        "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}[ASSISTANT]{% endif %}"
    )
    folder = shutil.copytree(fixtures / "llama/hf", tmp_path / "model")
    (folder / "chat_template.jinja").write_text(source)
    expected = jinja2.Template(source).render(
        messages=[{"role": role, "content": content} for role, content in survey.CHAT],
        eos_token=json.loads((folder / "tokenizer_config.json").read_text())["eos_token"],
        add_generation_prompt=opens_reply,
    )
    with loaded(folder) as model:
        template = lib.llama_model_chat_template(model, None)
        assert apply_template(template, opens_reply=opens_reply) == expected
    assert apply_template(template) is None
    assert "eos_token" in errors.pop()


def test_a_chat_fills_a_short_buffer_and_bad_templates_fail(errors):
    messages = (lib.llama_chat_message * 1)((b"user", b"Hi"))
    buffer = ctypes.create_string_buffer(b"x" * 6)
    whole = len("<|im_start|>user\nHi<|im_end|>\n")
    assert lib.llama_chat_apply_template(None, messages, 1, False, buffer, 4) == whole
    assert buffer.value == b"<|imxx"
    assert lib.llama_chat_apply_template(None, messages, 1, False, None, 0) == whole
    assert apply_template(b"no-such-format") is None
    assert apply_template(b"{% for %}") is None
    assert len(errors) == 2 and "chatml" in errors[0]


def test_split_paths():
    buffer = ctypes.create_string_buffer(64)
    path = b"/models/a-00002-of-00004.gguf"
    assert lib.llama_split_path(buffer, 64, b"/models/a", 1, 4) == len(path)
    assert buffer.value == path
    assert lib.llama_split_path(buffer, len(path), b"/models/a", 1, 4) == 0
    assert lib.llama_split_prefix(buffer, 64, path, 1, 4) == 9
    assert buffer.value == b"/models/a"
    assert lib.llama_split_prefix(buffer, 64, path, 2, 4) == 0


def test_the_library_describes_itself():
    lib.llama_backend_init()
    assert lib.llama_version().startswith(b"tokenmill ")
    assert lib.llama_print_system_info().startswith(lib.llama_version())
    assert lib.llama_time_us() <= lib.llama_time_us()
    for feature in ["mmap", "mlock", "gpu_offload", "rpc"]:
        assert not getattr(lib, f"llama_supports_{feature}")()


def test_the_log_callback_can_be_read_and_chained(errors):
    previous, data = lib.llama_log_callback(), ctypes.c_void_p()
    lib.llama_log_get(ctypes.byref(previous), ctypes.byref(data))
    seen = []

    @lib.llama_log_callback
    def chain(level, text, own_data):
        seen.append(own_data)
        previous(level, text, data)

    lib.llama_log_set(chain, 42)
    current, current_data = lib.llama_log_callback(), ctypes.c_void_p()
    lib.llama_log_get(ctypes.byref(current), ctypes.byref(current_data))
    assert current_data.value == 42
    lib.llama_load_mode_from_str(b"fast")
    assert seen == [42]
    assert errors == ['llama_load_mode_from_str: "fast" is not a load mode\n']


def test_without_a_callback_errors_go_to_standard_error(installed):
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).llama_model_n_embd(None)"
    command = [sys.executable, "-c", script, installed / "libllama.so"]
    result = subprocess.run(command, capture_output=True, check=True)
    assert result.stderr == b"llama_model_n_embd: model is null\n"


def test_what_is_out_of_scope_says_so(tiny, tmp_path, errors):
    output = tmp_path / "out.gguf"
    quantize = lib.llama_model_quantize_default_params()
    no_tensors = lib.llama_model_set_tensor_data_t()
    with loaded(tiny) as model:
        context = lib.llama_init_from_model(model, lib.llama_context_default_params())
        assert lib.llama_model_quantize(bytes(tiny), bytes(output), ctypes.byref(quantize)) == 1
        lib.llama_model_save_to_file(model, bytes(output))
        params = lib.llama_model_default_params()
        assert not lib.llama_model_init_from_user(None, no_tensors, None, params)
        assert lib.llama_set_adapter_cvec(context, (ctypes.c_float * 64)(), 64, 64, 1, 1) == -1
        assert lib.llama_set_adapter_cvec(context, None, 0, 64, 1, 1) == 0
        lib.llama_opt_init(context, model, lib.llama_opt_params())
        lib.llama_opt_epoch(context, None, None, None, 0, None, None)
        assert not lib.llama_opt_param_filter_all(None, None)
        lib.llama_free(context)
    assert len(errors) == 7 and all("does not support" in line for line in errors)
    assert not output.exists()
