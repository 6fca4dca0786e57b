#!/usr/bin/env python3
"""Records what transformers does with small tokenizers and templates.

`tokenizers.json` holds the files of each tokenizer with the ids of some texts. `templates.json`
holds conversations with their text and ids, for the tests of the chat crate. `encoders.json`
holds the ids of texts and pairs for the encoder fixtures' tokenizers, with changes to their files.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoTokenizer

Json = dict[str, Any]

HERE = Path(__file__).resolve().parent
CORPUS = [
    "the user and the assistant say hello there, then the system says 12 or 123\n\n",
    "aaaaaaaa        <s> </s> <s> it's  café  \n\n\n\n",
]
TEXTS = [
    "",
    " ",
    "hello there",
    "  hello  12\n\n123 it's",
    "café cafe\u0301 日本語 🦙\r\n\t",
    "<s>hello</s> the <s> user",
    "a <|user|>  the <|end|>\n <think> the<think>12 <|late|> <|pad|>",
]
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHAT = (
    "{{ bos_token }}{% for m in messages %}"
    "{{ '<|' + m.role + '|>' + m.content + '<|end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
INSTRUCT = (
    "{% for m in messages %}{% if m.role == 'user' %}"
    "{{ bos_token + 'the' + m.content.strip() + 're ' }}"
    "{% else %}{{ m.content + eos_token }}{% endif %}{% endfor %}"
)
MESSAGES = [
    {"role": "user", "content": " hel "},
    {"role": "assistant", "content": "<think>  the user</think>\n12 < 13 |> "},
    {"role": "user", "content": "\x1fcafé 🦙 \U000f0000\U000f0001\n"},
]
TOOL: Json = {
    "name": "z",
    "description": 'a<b & é "q" \\ \x7f\x01\n🦙',
    "b": [1, 2.0, 1e-7, 1e16, 2**63, None, True, [], {}],
    "a": {"k": -0.5},
}
TEMPLATES = {
    "generation tag": (
        "{% for m in messages %}\n  {% generation %}\n{{ m.content }}\n  {% endgeneration %}\n"
        "{%- generation -%} x {% set y = 1 %} {%- endgeneration %}{{ y }}\n{% endfor %}"
        "{{ '{% generation %}' }}{% raw %}{% generation %}</s>{% endraw %}\n"
    ),
    "tojson": "{{ tools|tojson }}{{ tools[0]|tojson(ensure_ascii=False) }}",
    "tojson options": (
        "{{ tools|tojson(ensure_ascii=True) }}{{ tools|tojson(indent=2, sort_keys=True) }}"
        "{{ tools|tojson(separators=(',', ':')) }}{{ tools|tojson(indent='\\t') }}"
        "{{ tools|tojson(indent=0) }}{{ {1: eos_token, none: 2}|tojson(true) }}"
    ),
    "python values": (
        "{{ none }} {{ true }} {{ tools[0].b[2] }} {{ tools[0].b[3]|string }} {{ tools[0].a }}"
        "{{ none is iterable }} {{ 'a' is sequence }} {{ documents is none }} {{ missing }}"
    ),
    "printed containers": (
        "{{ tools }} {{ tools[0].b|join(' ') }} {{ tools[0].b[2:] ~ (1,) ~ () }}"
        "{{ '-'.join(['a', 'b']) }} {{ messages|join('/', attribute='role') }} {{ [0.1] * 2 }}"
    ),
    "guarded operations": (
        "{% macro add(ns, x=1) %}{% set ns.l = ns.l + [{'x': x, 1: (x, 2)}] %}{% endmacro %}"
        "{% set ns = namespace(l=[]) %}{{ add(ns) }}{{ add(ns=ns, **{'x': 3}) }}{{ ns.l[::-1] }}"
        "{{ ns.l|map(attribute='x')|select('in', [3])|list }} {{ ns.l|sum(attribute='x') }}"
        "{{ 1 < ns.l|length <= 2 }} {{ ns.l[0] in ns.l }} {{ ns.l[0] == (ns.l[1] if ns else 'a') }}"
        "{% for l in [[1, [2]], 3] if l recursive %}{{ loop.cycle('a', 'b') }}"
        "{{ loop(l) if l is iterable else l * 2 ** 2 }}{% else %}-{% endfor %}"
        "{{ 'b,A'.split(',')|sort|map('upper')|batch(3, 0)|list }}{{ '%5.1f|%s'|format(2, 'a') }}"
        "{% macro box() %}[{{ caller() }}]{% endmacro %}"
        "{% call box() %}{{ 7 // 2 * 3 }}{% endcall %}"
        "{% filter replace('a', 'b') %}{{ '{:>3}'.format('a') }}{% endfilter %}"
    ),
    "python text": (
        "{% for m in messages %}{{ m.content|trim }}|{{ m.content.split('</think>')[-1].lstrip() }}"
        "|{{ m.get('name', 'x') }}{% if loop.index > 5 %}{% break %}{% endif %}{% endfor %}"
        "{{ 'a\\n\\nb\\n'|indent(2, first=true) }}{{ 'a\\n\\nb'|indent('>', blank=true) }}"
    ),
    "expressions": (
        "\r\n{% set a, b = 1 + 2 * 3, 'x' ~ 1 -%}\r\n{% set c %}\\{{ -a + 1 }}{% endset %}"
        "{% set ns = namespace(s='\\\\ \"\\u003c/s>' 'y') %}{% set ns.s = ns.s + b * 2 if a %}"
        "{{ c ~ ns.s ~ ([a] + [2])|join(',')|replace('2', '3') }}{{ eos_token|length }}\r\n"
    ),
    "assembled markers": (
        "{% macro tag(name) %}<|{{ name }}|>{% endmacro %}{{ tag('end') }}"
        "{{ '<|{}|>'.format(messages[0].role) }}{{ '<' ~ '/s>' }}"
    ),
}

FIXTURES = HERE.parents[3] / "tests" / "fixtures"
SHORT, LONG = "a b c d", "Hello, world! 1 2 3"
# The first text, the second, whether special tokens are added, and the limit.
ENCODER_CASES: list[tuple[str, str | None, bool, int | None]] = [
    ("", None, True, None),
    (" The CAFÉ's cafe\u0301  水車日 Ａb 🦙🦙\r\n\tx ", None, True, None),
    ("a\x00b\x0cc\x7fd\u200be\xa0f\ufffdg ##ing Novel " + "7" * 101, None, False, 30),
    ("a[SEP] [MASK]b </s>c <unk>", None, True, None),
    (LONG, None, True, 5),
    (LONG, None, False, 5),
    (SHORT, LONG, True, None),
    (SHORT, LONG, False, None),
    ("a", LONG, True, 9),
    (SHORT, LONG, True, 8),
    (LONG, SHORT, True, 8),
    (LONG, SHORT, True, 9),
    (SHORT, SHORT, True, 8),
    (SHORT, SHORT, True, 9),
    (SHORT, "", True, None),
]


def add_tokens(tokenizer: Any, normalized: bool) -> None:
    tokenizer.add_special_tokens(
        [
            AddedToken("<s>", normalized=normalized),
            AddedToken("</s>", normalized=normalized),
            AddedToken("<|user|>", rstrip=True, normalized=False),
            AddedToken("<|assistant|>", normalized=False),
            AddedToken("<|end|>", lstrip=True, normalized=False),
        ]
    )
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    start = ("<s>", tokenizer.token_to_id("<s>"))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[start])


def byte_level(first_split: Any, use_regex: bool) -> Json:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=310, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([first_split, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    add_tokens(tokenizer, normalized=False)
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=64)
    return dict(json.loads(tokenizer.to_str()))


def sentencepiece(normalized: bool) -> Json:
    """As in Llama 2, except that merges can reach the control token `<s>`."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trained.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=70, show_progress=False))
    model = json.loads(trained.to_str())["model"]
    pieces = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *model["vocab"], "s>", "<s>"]
    vocab = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    merges = list(dict.fromkeys([("s", ">"), ("<", "s>"), *map(tuple, model["merges"])]))
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    mark = "\u2581"
    steps = [normalizers.Prepend(mark), normalizers.Replace(" ", mark)]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace(mark, " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    add_tokens(tokenizer, normalized)
    return dict(json.loads(tokenizer.to_str()))


def load(tokenizer: Json, files: Json) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in {"tokenizer.json": tokenizer, **files}.items():
            (Path(folder) / name).write_text(json.dumps(content))
        return AutoTokenizer.from_pretrained(folder)


def settings(tokenizer_class: str, **more: Any) -> Json:
    named = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": None}
    return {
        "config.json": {"model_type": "llama"},
        "tokenizer_config.json": {"tokenizer_class": tokenizer_class, **named, **more},
    }


def write(name: str, sections: Json) -> None:
    """One line for each entry, so that a diff shows which ones changed."""
    parts = []
    for section, entries in sections.items():
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        parts.append(f'"{section}": {{\n' + ",\n".join(lines) + "\n}")
    (HERE / name).write_text("{" + ",\n".join(parts) + "}\n")


def encoder_folders() -> dict[str, tuple[str, Json]]:
    """Each is a fixture with the keys to replace in its files. `None` removes a file."""
    config, file = "tokenizer_config.json", "tokenizer.json"
    plain = {"tokenizer_class": "PreTrainedTokenizerFast"}
    cut = {"direction": "Left", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    pad = {"strategy": {"Fixed": 64}, "direction": "Right", "pad_to_multiple_of": None}
    pad_token = {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    bert = {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]}
    flags = {"trim_offsets": True, "add_prefix_space": True}
    roberta = {"type": "RobertaProcessing", "sep": ["</s>", 2], "cls": ["<s>", 0], **flags}
    sequence = {"type": "Sequence", "processors": [{"type": "ByteLevel", **flags}, bert]}
    spaces = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "always"}
    size = len(json.loads((FIXTURES / "bert" / "hf" / file).read_text())["model"]["vocab"])
    berts: Json = {
        "bert": {},
        "cased": {config: {"do_lower_case": False}},
        "accents": {config: {"strip_accents": False, "tokenize_chinese_chars": False}},
        "left in the settings": {config: {"truncation_side": "left"}},
        "left and padding in the file": {file: {"truncation": cut, "padding": pad | pad_token}},
        "class over file": {file: {"normalizer": None, "post_processor": None}},
        "word list": {file: None, "added_tokens.json": {"novel": size}},
        "word list without settings": {file: None, config: None},
        "template": {config: plain},
        "sequence": {config: plain, file: {"post_processor": sequence}},
    }
    robertas: Json = {
        "xlm-roberta": {},
        "class over spaces": {file: {"pre_tokenizer": spaces}},
        "roberta": {config: plain, file: {"pre_tokenizer": spaces, "post_processor": roberta}},
    }
    return {name: ("bert", changes) for name, changes in berts.items()} | {
        name: ("xlm-roberta", changes) for name, changes in robertas.items()
    }


def load_encoder(base: str, changes: Json) -> Any:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in {"config.json", "tokenizer_config.json", "tokenizer.json", *changes}:
            source = FIXTURES / base / "hf" / file
            content = json.loads(source.read_text()) if source.exists() else {}
            if (change := changes.get(file, {})) is not None:
                (folder / file).write_text(json.dumps(content | change))
            elif "model" in content:
                (folder / "vocab.txt").write_text("\n".join(content["model"]["vocab"]) + "\n")
        return AutoTokenizer.from_pretrained(folder)


def record_encoders() -> None:
    folders = encoder_folders()
    results: Json = {name: [] for name in folders}
    for name, (base, changes) in folders.items():
        tokenizer = load_encoder(base, changes)
        for first, second, add_special, limit in ENCODER_CASES:
            batch = tokenizer(
                [first],
                None if second is None else [second],
                add_special_tokens=add_special,
                truncation=limit is not None,
                max_length=limit,
                return_token_type_ids=True,
            )
            types = batch["token_type_ids"][0]
            results[name].append([batch["input_ids"][0], types.index(1) if 1 in types else None])
    cases = {"cases": ENCODER_CASES}
    write("encoders.json", {"input": cases, "folders": folders, "results": results})


def main() -> None:
    tokenizers = {
        "llama3": byte_level(pre_tokenizers.Split(Regex(LLAMA3_PATTERN), "isolated"), False),
        "digits": byte_level(pre_tokenizers.Digits(individual_digits=True), True),
        "pieces": sentencepiece(normalized=False),
        "normalized pieces": sentencepiece(normalized=True),
    }
    plain = "PreTrainedTokenizerFast"
    next_id = tokenizers["llama3"]["added_tokens"][-1]["id"] + 1
    late = {str(next_id): {"content": "<|late|>", "special": True, "rstrip": True}}
    old_map = {"special_tokens_map.json": {"pad_token": {"content": "<|pad|>"}}}
    variants = {
        "llama3": ("llama3", settings(plain)),
        "llama3 with settings": ("llama3", settings(plain, add_bos_token=False) | old_map),
        "llama3 with a late token": ("llama3", settings(plain, added_tokens_decoder=late)),
        "digits": ("digits", settings(plain)),
        "gpt2 class": ("digits", settings("GPT2Tokenizer")),
        "pieces": ("pieces", settings(plain)),
        "normalized pieces": ("normalized pieces", settings(plain)),
        "llama class": ("pieces", settings("LlamaTokenizer")),
        "legacy llama class": ("pieces", settings("LlamaTokenizerFast", legacy=True)),
        "llama class without space": ("pieces", settings("LlamaTokenizer", add_prefix_space=False)),
    }
    folders, chats = {}, {}
    for name, (base, files) in variants.items():
        tokenizer = load(tokenizers[base], files)
        cases = [
            {
                "text": text,
                "ids": tokenizer.encode(text, add_special_tokens=False),
                "with_special": tokenizer.encode(text),
            }
            for text in TEXTS
        ]
        decoded = tokenizer.decode(tokenizer.encode(" the", add_special_tokens=False))
        folders[name] = {"tokenizer": base, "files": files, "cases": cases, "space_the": decoded}
        templates = {"chat": CHAT, "instruct": INSTRUCT} | (TEMPLATES if name == "llama3" else {})
        for title, source in templates.items():
            options = {"chat_template": source, "tools": [TOOL], "add_generation_prompt": True}
            chats[f"{title}, {name}"] = {
                "folder": name,
                "source": source,
                "text": tokenizer.apply_chat_template(MESSAGES, tokenize=False, **options),
                "ids": tokenizer.apply_chat_template(MESSAGES, **options)["input_ids"],
            }
    write("tokenizers.json", {"tokenizers": tokenizers, "folders": folders})
    write("templates.json", {"input": {"messages": MESSAGES, "tools": [TOOL]}, "cases": chats})
    record_encoders()


if __name__ == "__main__":
    main()
