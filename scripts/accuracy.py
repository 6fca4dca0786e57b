#!/usr/bin/env python3
"""Measures the mean absolute logprob error of tokenmill and llama.cpp against transformers.

The reference is the Hugging Face model in float32, on English prose and code from Python's own
library. Fails if tokenmill's error is 0.01 or more on an unquantised model, or more than 1.1
times llama.cpp's on a quantised file.

Needs torch, transformers and gguf, and for llama.cpp a C compiler and a CMake build with shared
libraries. Their scores are cached, so a second run only starts tokenmill.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from servers import ServerError, serving

WINDOW = 512
PROSE_TOPICS = ["execmodel", "objects", "import", "customization", "debugger", "comparisons"]
CODE_FILES = ["difflib.py", "argparse.py"]
MAX_UNQUANTISED_ERROR = 0.01
MAX_QUANTISED_RATIO = 1.1

Prompts = list[list[int]]


class MeasurementError(Exception):
    """Scores could not be had."""


@dataclass(frozen=True)
class Cache:
    folder: Path

    def get(self, kind: str, inputs: object, compute: Callable[[], object]) -> Any:
        digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]
        path = self.folder / f"{kind}-{digest}.json"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps(compute()))
            partial.replace(path)
        return json.loads(path.read_text())


def fingerprint(path: Path) -> list[object]:
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns]


def texts() -> list[str]:
    """One text for each prompt. They differ a little between Python versions."""
    library = Path(sysconfig.get_path("stdlib"))
    sources = [(library / name).read_text(encoding="utf-8") for name in CODE_FILES]
    # The start of a module is mostly documentation.
    return [topics[name] for name in PROSE_TOPICS] + [code[len(code) // 2 :] for code in sources]


def score_with_transformers(model_id: str) -> tuple[Prompts, list[float]]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_id)
    model = AutoModelForCausalLM.from_pretrained(model_id, dtype=torch.float32)
    prompts = [tokenizer.encode(text, truncation=True, max_length=WINDOW) for text in texts()]
    if any(len(prompt) != WINDOW for prompt in prompts):
        raise MeasurementError(f"one of the texts has fewer than {WINDOW} tokens")
    scores = []
    for prompt in prompts:
        tokens = torch.tensor(prompt)
        with torch.inference_mode():
            logprobs = model(tokens[None]).logits[0, :-1].log_softmax(-1)
        scores += logprobs.gather(-1, tokens[1:, None])[:, 0].tolist()
    return prompts, scores


def score_with_tokenmill(command: Sequence[str | Path], prompts: Prompts) -> list[float]:
    scores = []
    with serving(command) as server:
        for prompt in prompts:
            request = {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 0}
            [choice] = server.post("/v1/completions", request)["choices"]
            scores += choice["logprobs"]["token_logprobs"][1:]
    return scores


def run(command: Sequence[str | Path], stdin: str = "") -> str:
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise MeasurementError(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    return result.stdout


class LlamaCpp:
    """Runs our C programs, compiled against a CMake build folder."""

    def __init__(self, build: Path) -> None:
        settings = (build / "CMakeCache.txt").read_text()
        source = re.search(r"^CMAKE_HOME_DIRECTORY:INTERNAL=(.+)$", settings, re.MULTILINE)
        self.libraries = build.resolve() / "bin"
        if not source or not any(self.libraries.glob("libllama.*")):
            raise MeasurementError(f"{build} is not a build of llama.cpp with shared libraries")
        self.source = Path(source[1])

    def fingerprint(self) -> list[object]:
        return [fingerprint(path) for path in sorted(self.libraries.glob("lib*"))]

    def score(self, model: Path, prompts: Prompts) -> list[float]:
        has_affinity = hasattr(os, "sched_getaffinity")
        threads = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
        ids = [token for prompt in prompts for token in prompt]
        output = self.run("llama_scores", [model, str(len(prompts[0])), str(threads)], ids)
        return [float(line) for line in output.split()]

    def run(self, name: str, arguments: Sequence[str | Path], ids: list[int]) -> str:
        """Compiles one of the C programs beside this file, and feeds it `ids`."""
        flags = [f"-I{self.source}/include", f"-I{self.source}/ggml/include", "-O2"]
        flags += [f"-L{self.libraries}", f"-Wl,-rpath,{self.libraries}", "-lllama", "-lm"]
        with tempfile.TemporaryDirectory() as folder:
            source, program = Path(__file__).with_name(f"{name}.c"), Path(folder) / name
            run([os.environ.get("CC", "cc"), source, "-o", program, *flags])
            return run([program, *arguments], " ".join(map(str, ids)))


def is_quantised(model: Path) -> bool:
    from gguf import GGUFReader, LlamaFileType

    file_type = GGUFReader(model).get_field("general.file_type")
    if file_type is None:
        raise MeasurementError(f"{model} has no general.file_type; is it the model's first part?")
    floats = [LlamaFileType.ALL_F32, LlamaFileType.MOSTLY_F16, LlamaFileType.MOSTLY_BF16]
    return file_type.contents() not in floats


def mean_error(scores: list[float], reference: list[float]) -> float:
    if len(scores) != len(reference):
        raise MeasurementError(f"got {len(scores)} scores for {len(reference)} tokens")
    return statistics.fmean(abs(a - b) for a, b in zip(scores, reference, strict=True))


@dataclass(frozen=True)
class Result:
    ours: float
    theirs: float | None = None
    quantised: bool = False

    def verdict(self) -> str:
        if not self.quantised:
            return "pass" if self.ours < MAX_UNQUANTISED_ERROR else "FAIL"
        if self.theirs is None:
            return "not compared"
        return "pass" if self.ours <= MAX_QUANTISED_RATIO * self.theirs else "FAIL"

    def row(self, name: str) -> str:
        peer = f"{self.theirs:.5f} | {self.ours / self.theirs:.2f}" if self.theirs else "- | -"
        return f"| {name} | {self.ours:.5f} | {peer} | {self.verdict()} |"


@dataclass(frozen=True)
class Comparison:
    binary: Path
    serve_args: list[str]
    peer: LlamaCpp | None
    cache: Cache
    prompts: Prompts
    reference: list[float]

    def measure(self, model: Path) -> Result:
        theirs, quantised = None, False
        if model.suffix == ".gguf":
            quantised = self.cache.get("quantised", fingerprint(model), lambda: is_quantised(model))
            if peer := self.peer:
                inputs = [fingerprint(model), peer.fingerprint(), self.prompts]
                scores = self.cache.get("llama", inputs, lambda: peer.score(model, self.prompts))
                theirs = mean_error(scores, self.reference)
        command: list[str | Path] = [self.binary.absolute(), "serve", model, *self.serve_args]
        ours = mean_error(score_with_tokenmill(command, self.prompts), self.reference)
        return Result(ours, theirs, quantised)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", help="the Hugging Face model that the files were made from")
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files or model folders")
    parser.add_argument("--bin", type=Path, default=Path("target/release/tokenmill"))
    parser.add_argument(
        "--serve-args",
        type=shlex.split,
        default=[],
        help='more flags for `tokenmill serve`, as in --serve-args="--cache-type int8"',
    )
    parser.add_argument("--llama-build", type=Path, help="llama.cpp's CMake build folder")
    parser.add_argument("--cache", type=Path, default=Path("target/accuracy"))
    args = parser.parse_args()
    for path in [args.bin, *args.models]:
        if not path.exists():
            parser.error(f"{path} does not exist")
    return args


def main() -> int:
    args = parse_arguments()
    # `--serve-args="--device gpu"` beats this.
    os.environ["TOKENMILL_DEVICE"] = "cpu"
    cache = Cache(args.cache)
    peer = LlamaCpp(args.llama_build) if args.llama_build else None
    prompts, reference = cache.get(
        "transformers",
        [args.reference, WINDOW, texts()],
        lambda: score_with_transformers(args.reference),
    )
    comparison = Comparison(args.bin, args.serve_args, peer, cache, prompts, reference)

    print(f"Mean logprob error over {len(reference)} tokens, against {args.reference}\n")
    print("| Model | tokenmill | llama.cpp | Ratio | Verdict |\n|---|---|---|---|---|", flush=True)
    failed = False
    for model in args.models:
        result = comparison.measure(model)
        print(result.row(model.name), flush=True)
        failed |= result.verdict() == "FAIL"
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (MeasurementError, ServerError, OSError) as error:
        sys.exit(f"error: {error}")
