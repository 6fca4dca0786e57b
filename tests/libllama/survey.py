"""Asks a library all that it knows of a model and its vocabulary, in a form that JSON can hold.

llama_cpp.json has llama.cpp's answers. To record them, run this file where llama-cpp-python
0.3.35 is installed with its own library:

    python tests/libllama/survey.py UNPACKED_SOURCE_OF_THE_PACKAGE
"""

import ctypes
import hashlib
import json
import sys
from contextlib import contextmanager
from pathlib import Path

import llama_cpp as lib

RECORD = Path(__file__).with_name("llama_cpp.json")
FIXTURES = Path(__file__).parents[1] / "fixtures"
# Tiny models that llama.cpp loads too.
MODELS = [
    "bert", "gemma3", "gemma4", "gpt-oss-mxfp4", "llama", "llama-linear", "ministral3",
    "nomic_bert", "qwen3_5-moe", "qwen3_moe", "qwen3_vl", "xlm-roberta", "xlm-roberta-classifier",
]  # fmt: skip
VOCABULARIES = ["bert-bge", "deepseek-coder", "llama-spm", "phi-3", "refact"]
FORMATS = ["chatml", "falcon3", "granite", "llama3", "llama4", "phi3", "phi4", "zephyr"]
CHAT = [("system", "Be brief."), ("user", " Hi \n"), ("assistant", "Hello"), ("user", "é?")]
TEXTS = [
    *(b"", b" ", b"\n", b"Hello world", b"  two , spaces ! it 's ' so ' we 've 'd\t\n\n 12345"),
    "naïve café 日本語 🦙".encode(),
    b"zero \0 inside",
]
MODEL_FACTS = [
    "rope_type", "n_ctx_train", "n_embd", "n_embd_inp", "n_embd_out", "n_layer", "n_layer_nextn",
    "n_head", "n_head_kv", "n_swa", "rope_freq_scale_train", "n_cls_out", "ftype", "size",
    "n_params", "has_encoder", "has_decoder", "decoder_start_token", "is_recurrent", "is_hybrid",
    "is_diffusion",
]  # fmt: skip
VOCAB_FACTS = [
    "type", "n_tokens", "bos", "eos", "sep", "nl", "pad", "mask", "cls", "fim_pre", "fim_suf",
    "fim_mid", "fim_pad", "fim_rep", "fim_sep", "get_add_bos", "get_add_eos", "get_add_sep",
]  # fmt: skip


@contextmanager
def loaded(path, **settings):
    params = lib.llama_model_default_params()
    for name, value in settings.items():
        setattr(params, name, value)
    model = lib.llama_model_load_from_file(bytes(path), params)
    assert model, f"{path} does not load"
    yield model
    lib.llama_model_free(model)


def vocabulary_file(source, name):
    return Path(source, f"vendor/llama.cpp/models/ggml-vocab-{name}.gguf")


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def written(function, *arguments):
    """The text of a function that behaves like snprintf."""
    buffer = ctypes.create_string_buffer(function(*arguments, None, 0) + 1)
    assert function(*arguments, buffer, len(buffer)) == len(buffer.value)
    return buffer.value.decode()


def metadata(model):
    key, value = lib.llama_model_meta_key_by_index, lib.llama_model_meta_val_str_by_index
    count = lib.llama_model_meta_count(model)
    return {written(key, model, i): written(value, model, i) for i in range(count)}


def tokenize(vocab, text, add_special=False, parse_special=False):
    flags = add_special, parse_special
    count = -lib.llama_tokenize(vocab, text, len(text), None, 0, *flags)
    tokens = (lib.llama_token * count)()
    assert lib.llama_tokenize(vocab, text, len(text), tokens, count, *flags) == count
    return list(tokens)


def detokenize(vocab, tokens, remove_special=False, unparse_special=False):
    buffer = ctypes.create_string_buffer(256 * len(tokens) + 1)
    array = (lib.llama_token * len(tokens))(*tokens)
    flags = remove_special, unparse_special
    length = lib.llama_detokenize(vocab, array, len(tokens), buffer, len(buffer), *flags)
    assert length >= 0
    return buffer.raw[:length]


def piece(vocab, token, special=False, lstrip=0):
    buffer = ctypes.create_string_buffer(1024)
    return buffer[: lib.llama_token_to_piece(vocab, token, buffer, len(buffer), lstrip, special)]


def apply_template(template, chat=CHAT, opens_reply=True):
    pairs = [(role.encode(), content.encode()) for role, content in chat]
    messages = (lib.llama_chat_message * len(chat))(*pairs)
    buffer = ctypes.create_string_buffer(4096)
    length = lib.llama_chat_apply_template(template, messages, len(chat), opens_reply, buffer, 4096)
    return None if length < 0 else buffer.raw[:length].decode()


def model_facts(model):
    facts = {name: getattr(lib, f"llama_model_{name}")(model) for name in MODEL_FACTS}
    label = lib.llama_model_cls_label(model, 0)
    return facts | {
        "label": label and label.decode(),
        "metadata": digest(sorted(metadata(model).items())),
        "template": digest(lib.llama_model_chat_template(model, None)),
    }


def vocab_tables(vocab):
    """The answers that are too long to record whole."""
    ids = range(lib.llama_vocab_n_tokens(vocab))
    attributes = [lib.llama_vocab_get_attr(vocab, i) for i in ids]
    marked = [i for i in ids if attributes[i] & lib.LLAMA_TOKEN_ATTR_CONTROL]
    markers = b" a\n".join(lib.llama_vocab_get_text(vocab, i) for i in marked[:40] + marked[-40:])
    flags = [(False, False), (False, True), (True, False), (True, True)]
    encoded = [tokenize(vocab, text, *pair) for text in TEXTS for pair in flags]
    encoded.append(tokenize(vocab, markers, parse_special=True))
    # Toy vocabularies lack `<` and `/`. In a typed `</s>`, only llama.cpp fuses the two <unk>.
    encoded.append(tokenize(vocab, markers if len(ids) > 200 else markers.replace(b"</", b"<")))
    return {
        "texts": [lib.llama_vocab_get_text(vocab, i) for i in ids],
        "scores": [lib.llama_vocab_get_score(vocab, i) for i in ids],
        "attributes": attributes,
        "pieces": [piece(vocab, i, special=i % 2 == 0) for i in ids],
        "control_pieces": [(piece(vocab, i), piece(vocab, i, True)) for i in marked],
        "encoded": encoded,
        "decoded": [detokenize(vocab, tokens, *pair) for tokens in encoded for pair in flags],
    }


def vocab_facts(vocab):
    facts = {name: getattr(lib, f"llama_vocab_{name}")(vocab) for name in VOCAB_FACTS}
    endings = [i for i in range(facts["n_tokens"]) if lib.llama_vocab_is_eog(vocab, i)]
    tables = {name: digest(table) for name, table in vocab_tables(vocab).items()}
    return facts | {"endings": endings} | tables


def library_facts():
    def defaults(params):
        values = ((name, getattr(params, name)) for name, _ in params._fields_)
        return {name: value if isinstance(value, int) else bool(value) for name, value in values}

    return {
        "model_params": defaults(lib.llama_model_default_params()),
        "quantize_params": defaults(lib.llama_model_quantize_default_params()),
        "file_types": digest([lib.llama_ftype_name(n + k) for n in range(45) for k in (0, 1024)]),
        "load_modes": digest([lib.llama_load_mode_name(n) for n in range(-1, 5)]),
        "attention": digest([lib.llama_flash_attn_type_name(n) for n in range(-1, 2)]),
        "meta_keys": digest([lib.llama_model_meta_key_str(n) for n in range(13)]),
        "limits": [
            lib.llama_max_devices(),
            lib.llama_max_parallel_sequences(),
            lib.llama_max_tensor_buft_overrides(),
        ],
    }


def record(source):
    answers = {"library": library_facts()}
    for name in FORMATS:
        answers[f"format {name}"] = apply_template(name.encode())
    for name in MODELS:
        with loaded(FIXTURES / name / "model.gguf") as model:
            answers[f"model {name}"] = model_facts(model)
            answers[f"vocabulary {name}"] = vocab_facts(lib.llama_model_get_vocab(model))
    for name in VOCABULARIES:
        with loaded(vocabulary_file(source, name), vocab_only=True) as model:
            answers[f"vocabulary {name}"] = vocab_facts(lib.llama_model_get_vocab(model))
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def recorded(key):
    return json.loads(RECORD.read_text())[key]


if __name__ == "__main__":
    record(sys.argv[1])
