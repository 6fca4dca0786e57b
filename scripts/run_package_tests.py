#!/usr/bin/env python3
"""Runs llama-cpp-python's own tests, unedited, on the library that LLAMA_CPP_LIB_PATH names.

Each model that they download is replaced by a small one of its kind. Arguments go to pytest.
Exits with 1 if a test fails for a reason that is not listed here.
"""

import os
import sys
from pathlib import Path
from unittest import mock

import pytest

import llama_package
from llama_package import CHAT, EMBEDDING, converted

HYBRID = Path(__file__).resolve().parents[1] / "tests/fixtures/qwen3_5-trained/model.gguf"
# The smallest one that repeats a sentence as the tests expect.
LARGER_CHAT = "HuggingFaceTB/SmolLM2-360M-Instruct"
# These fail with the replacement on the package's own library too.
NEEDS_THE_ORIGINAL = {
    "test_real_model": "it expects the token ids of Qwen 3.5",
}


def replacement(repository: str, _file: str) -> str:
    match repository:
        case "lmstudio-community/Qwen3.5-0.8B-GGUF":
            return str(converted(LARGER_CHAT))
        case "ggml-org/models":
            return str(converted(CHAT))
        case "CompendiumLabs/bge-small-en-v1.5-gguf":
            return str(converted(EMBEDDING))
        case "tiiuae/Falcon-H1-Tiny-90M-Instruct-GGUF":
            return str(HYBRID)
        case "QuantFactory/mamba-130m-hf-GGUF":
            pytest.skip("tokenmill runs no purely recurrent family, such as Mamba")
    raise LookupError(f"no replacement for {repository}")


class Expectations:
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items:
            if reason := NEEDS_THE_ORIGINAL.get(item.name):
                item.add_marker(pytest.mark.xfail(reason=reason, raises=AssertionError))


def main() -> int:
    for repository in (CHAT, LARGER_CHAT, EMBEDDING):
        converted(repository)
    os.chdir(llama_package.source())
    arguments = ["tests", "-ra", "-p", "no:cacheprovider", *sys.argv[1:]]
    with mock.patch("huggingface_hub.hf_hub_download", replacement):
        return pytest.main(arguments, plugins=[Expectations()])


if __name__ == "__main__":
    sys.exit(main())
