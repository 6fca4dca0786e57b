"""Little WordPiece and Unigram tokenizers, laid out as BERT's and XLM-RoBERTa's are."""

import io
import re
import string
import tempfile
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from .common import TRAINING_TEXT, write_json

MAX_LENGTH = 128
CHARACTERS = string.ascii_lowercase + string.digits + "水車"
# Only the converter reads it.
SENTENCEPIECE_FILE = "sentencepiece.bpe.model"


def save(tokenizer: Tokenizer, folder: Path, kind: str, **special: str) -> int:
    tokenizer.add_special_tokens(list(special.values()))
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = {f"{role}_token": token for role, token in special.items()}
    write_json(
        folder / "tokenizer_config.json",
        {"tokenizer_class": kind, "model_max_length": MAX_LENGTH, **config},
    )
    return int(tokenizer.get_vocab_size())


def write_wordpiece(folder: Path) -> int:
    """Returns the size of the vocabulary."""
    special = {role: f"[{role.upper()}]" for role in ["pad", "unk", "cls", "sep", "mask"]}
    words = sorted(set(re.findall("[a-z]{2,}", TRAINING_TEXT.lower())))
    endings = [f"##{ending}" for ending in [*CHARACTERS, "ing", "ed", "er"]]
    tokens = [*special.values(), *string.punctuation, *CHARACTERS, *endings, *words]
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[(token, ids[token]) for token in ["[CLS]", "[SEP]"]],
    )
    return save(tokenizer, folder, "BertTokenizer", **special)


def train_sentencepiece() -> bytes:
    # The usual rules, NFKC, would take 240 KB.
    rules = {"\t": " ", "\n": " "} | {chr(ord(c) + 0xFEE0): c for c in string.ascii_letters}
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as table:
        table.writelines(f"{ord(old):X}\t{ord(new):X}\n" for old, new in rules.items())
        table.flush()
        alphabet = CHARACTERS + string.ascii_uppercase + ".,!?:'-é"
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*TRAINING_TEXT.splitlines(), " ".join(alphabet)]),
            model_writer=model,
            vocab_size=128,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_tsv=table.name,
            num_threads=1,
            minloglevel=2,
        )
    return model.getvalue()


def write_unigram(folder: Path) -> int:
    """Returns the size of the vocabulary."""
    trained = train_sentencepiece()
    model = sentencepiece_model_pb2.ModelProto.FromString(trained)
    special = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}
    *first, last = [(token, 0.0) for token in special.values()]
    pieces = [(piece.piece, piece.score) for piece in model.pieces[3:]]
    tokenizer = Tokenizer(models.Unigram([*first, *pieces, last], unk_id=3))
    tokenizer.normalizer = normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>",
        pair="<s> $A </s> </s> $B </s>",
        special_tokens=[("<s>", 0), ("</s>", 2)],
    )
    size = save(tokenizer, folder, "XLMRobertaTokenizer", cls="<s>", sep="</s>", **special)
    (folder / SENTENCEPIECE_FILE).write_bytes(trained)
    return size
