"""Tokens, pieces and roles, against llama.cpp's recorded answers and the `gguf` package."""

import ctypes
from contextlib import contextmanager

import gguf
import llama_cpp as lib
import pytest
import survey
from survey import detokenize, piece, tokenize

pytestmark = pytest.mark.filterwarnings("ignore:llama_.* is deprecated")


@contextmanager
def vocabulary(path):
    with survey.loaded(path, vocab_only=True) as model:
        yield lib.llama_model_get_vocab(model)


@pytest.fixture(scope="module")
def pieces_file(package_source):
    return survey.vocabulary_file(package_source, "llama-spm")


@pytest.fixture(scope="module")
def spm(pieces_file):
    with vocabulary(pieces_file) as vocab:
        yield vocab


def write_vocabulary(path, markers, **keys):
    """SentencePiece with three letters. `markers` gives further tokens and their types."""
    tokens = {"<unk>": 2, "<s>": 3, "</s>": 3, "▁": 1, "a": 1, "b": 1} | markers
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_token_scores([-0.5 * index for index in range(len(tokens))])
    writer.add_unk_token_id(0)
    for key, value in keys.items():
        add = {list: writer.add_array, bool: writer.add_bool, int: writer.add_uint32}[type(value)]
        add(f"tokenizer.ggml.{key}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return {text: index for index, text in enumerate(tokens)}


@pytest.mark.parametrize("name", survey.MODELS)
def test_a_model_has_the_vocabulary_that_llama_cpp_finds(name, fixtures):
    with vocabulary(fixtures / name / "model.gguf") as vocab:
        assert survey.vocab_facts(vocab) == survey.recorded(f"vocabulary {name}")


@pytest.mark.parametrize("name", survey.VOCABULARIES)
def test_real_vocabularies_agree_with_llama_cpp(name, package_source):
    path = survey.vocabulary_file(package_source, name)
    with vocabulary(path) as vocab:
        assert survey.vocab_facts(vocab) == survey.recorded(f"vocabulary {name}")
        texts = path.with_suffix(".gguf.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")
        lines = path.with_suffix(".gguf.out").read_text().splitlines()
        for text, line in zip(texts[:-1], lines, strict=True):
            assert tokenize(vocab, text) == [int(word) for word in line.split()]


@pytest.mark.parametrize("name", ["llama", "gemma3", "bert", "xlm-roberta"])
def test_a_folder_has_the_vocabulary_of_its_gguf_file(name, fixtures):
    with survey.loaded(fixtures / name / "hf") as model:
        found = survey.vocab_facts(lib.llama_model_get_vocab(model))
    expected = survey.recorded(f"vocabulary {name}")
    # The converter turns XLM-RoBERTa's <mask> into padding.
    spelling = [] if name == "xlm-roberta" else ["texts", "encoded"]
    for key in ["type", "n_tokens", "eos", "nl", "get_add_bos", "pieces", *spelling]:
        assert found[key] == expected[key], key
    assert set(expected["endings"]) <= set(found["endings"])


def test_texts_scores_and_attributes_are_those_in_the_file(tmp_path):
    ids = write_vocabulary(tmp_path / "v.gguf", {"<tag>": 4, "<spare>": 5, "<0x0A>": 6})
    kinds = ["UNKNOWN", *["CONTROL"] * 2, *["NORMAL"] * 3, "USER_DEFINED", "UNUSED", "BYTE"]
    with vocabulary(tmp_path / "v.gguf") as vocab:
        for (text, token), kind in zip(ids.items(), kinds, strict=True):
            attribute = getattr(lib, f"LLAMA_TOKEN_ATTR_{kind}")
            assert lib.llama_vocab_get_text(vocab, token).decode() == text
            assert lib.llama_token_get_text(vocab, token).decode() == text
            assert lib.llama_vocab_get_score(vocab, token) == -0.5 * token
            assert lib.llama_token_get_score(vocab, token) == -0.5 * token
            assert lib.llama_vocab_get_attr(vocab, token) == attribute
            assert lib.llama_token_get_attr(vocab, token) == attribute
            assert lib.llama_token_is_control(vocab, token) == (kind == "CONTROL")
        shown = [piece(vocab, token) for token in ids.values()]
        assert shown == [b"", b"", b"", b" ", b"a", b"b", b"<tag>", b"", b"\n"]


@pytest.mark.parametrize("flags", [(True, False, False), (False, True, False), (True, True, True)])
def test_the_file_says_what_is_added_to_a_text(flags, tmp_path):
    keys = dict(zip(["add_bos_token", "add_eos_token", "add_sep_token"], flags, strict=True))
    write_vocabulary(tmp_path / "v.gguf", {}, bos_token_id=1, eos_token_id=2, **keys)
    with vocabulary(tmp_path / "v.gguf") as vocab:
        assert lib.llama_vocab_get_add_bos(vocab) == lib.llama_add_bos_token(vocab) == flags[0]
        assert lib.llama_vocab_get_add_eos(vocab) == lib.llama_add_eos_token(vocab) == flags[1]
        assert lib.llama_vocab_get_add_sep(vocab) == flags[2]
        assert tokenize(vocab, b"a", True) == [1] * flags[0] + [3, 4] + [2] * flags[1]


def test_markers_are_recognised_by_their_text(tmp_path):
    roles = {
        "eot": "<|im_end|>",
        "fim_pre": "<|fim_prefix|>",
        "fim_suf": "<|fim_suffix|>",
        "fim_mid": "<|fim_middle|>",
        "fim_pad": "<|fim_pad|>",
        "fim_rep": "<|repo_name|>",
        "fim_sep": "<|file_sep|>",
    }
    ids = write_vocabulary(tmp_path / "v.gguf", dict.fromkeys(roles.values(), 1))
    with vocabulary(tmp_path / "v.gguf") as vocab:
        for role, text in roles.items():
            assert getattr(lib, f"llama_vocab_{role}")(vocab) == ids[text]
            assert getattr(lib, f"llama_token_{role}")(vocab) == ids[text]
            ends = role not in ["fim_pre", "fim_suf", "fim_mid"]
            assert lib.llama_token_is_eog(vocab, ids[text]) == ends
            assert tokenize(vocab, text.encode(), parse_special=True) == [ids[text]]
            assert ids[text] not in tokenize(vocab, text.encode())


def test_the_channels_of_gpt_oss_print_and_do_not_end_a_reply(tmp_path):
    markers = dict.fromkeys(["<|channel|>", "<|end|>", "<|return|>", "<|call|>"], 3)
    ids = write_vocabulary(tmp_path / "v.gguf", markers, suppress_tokens=[4, 99, 5])
    with vocabulary(tmp_path / "v.gguf") as vocab:
        assert [lib.llama_vocab_is_eog(vocab, ids[m]) for m in markers] == [0, 0, 1, 1]
        assert detokenize(vocab, [ids[m] for m in markers]) == b"<|channel|><|end|>"
        assert tokenize(vocab, b"<|channel|>") == [ids["<|channel|>"]]
        count = ctypes.c_int32()
        suppressed = lib.llama_vocab_get_suppress_tokens(vocab, ctypes.byref(count))
        assert suppressed[: count.value] == [4, 5]


def test_old_names_give_the_same_tokens(fixtures):
    with vocabulary(fixtures / "bert/model.gguf") as vocab:
        found = [
            getattr(lib, f"llama_token_{r}")(vocab)
            for r in ["bos", "cls", "eos", "sep", "nl", "pad"]
        ]
        assert found == [2, 2, 3, 3, 0, 0]
        assert lib.llama_n_vocab(vocab) == 144


@pytest.mark.parametrize("text", [b"\xff", b"cut \xf0\x9f off", "\U0010ffff".encode() + b"\x80a"])
def test_bytes_that_are_not_utf8_survive_as_byte_tokens(spm, text):
    assert detokenize(spm, tokenize(spm, text)) == text


def test_without_byte_tokens_they_are_replaced(fixtures):
    with vocabulary(fixtures / "llama/model.gguf") as vocab:
        assert detokenize(vocab, tokenize(vocab, b"a\xffb")) == "a\ufffdb".encode()


def test_a_short_buffer_gets_the_size_and_is_not_written(spm):
    tokens = (lib.llama_token * 3)(7, 7, 7)
    assert lib.llama_tokenize(spm, b"Hello World", 11, tokens, 2, True, False) == -3
    assert list(tokens) == [7, 7, 7]
    assert lib.llama_tokenize(spm, b"Hello World and more", 11, tokens, 3, True, False) == 3
    assert list(tokens) == [1, 15043, 2787]
    buffer = ctypes.create_string_buffer(b"x" * 20)
    assert lib.llama_token_to_piece(spm, 15043, buffer, 5, 0, False) == -6
    assert lib.llama_detokenize(spm, tokens, 3, buffer, 11, True, False) == -12
    assert buffer.value == b"x" * 20
    assert piece(spm, 15043, lstrip=1) == b"Hello"


def test_bad_input_logs_one_error_each(spm, errors):
    buffer, tokens = ctypes.create_string_buffer(16), (lib.llama_token * 1)(32000)
    huge = b"a" * (9 << 20)
    calls = [
        (lambda: lib.llama_vocab_get_text(spm, 32000), None, "token 32000 is not among"),
        (lambda: lib.llama_vocab_get_score(spm, -1), 0, "token -1 is not among"),
        (lambda: lib.llama_token_to_piece(spm, -1, buffer, 16, 0, True), 0, "token -1"),
        (lambda: lib.llama_token_to_piece(spm, 1, None, 16, 0, True), 0, "is null"),
        (lambda: lib.llama_detokenize(spm, tokens, 1, buffer, 16, False, False), -1, "32000"),
        (lambda: lib.llama_tokenize(spm, None, 1, tokens, 1, False, False), -1, "text is null"),
        (lambda: lib.llama_tokenize(spm, b"a", -1, tokens, 1, False, False), -1, "length of -1"),
        (lambda: lib.llama_tokenize(spm, huge, len(huge), tokens, 1, False, False), -1, "bytes"),
        (lambda: lib.llama_vocab_bos(None), -1, "vocab is null"),
    ]
    for call, failure, cause in calls:
        assert call() == failure
        assert len(errors) == 1 and cause in errors.pop()
    assert not lib.llama_vocab_is_eog(spm, -1)
