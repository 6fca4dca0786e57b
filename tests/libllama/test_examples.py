"""The examples in C and Python, built and run as their comments say."""

import subprocess
import sys
from pathlib import Path

import pytest
from references import PROMPT, greedy

EXAMPLES = Path(__file__).parents[2] / "examples"
# With --leak-check=full, blocks that are definitely or possibly lost count as errors.
VALGRIND = ["valgrind", "--quiet", "--leak-check=full", "--error-exitcode=99"]
VALGRIND += [f"--suppressions={Path(__file__).with_name('valgrind.supp')}"]


def run(*command, status=0):
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture(scope="module")
def complete(installed, tmp_path_factory):
    program = tmp_path_factory.mktemp("example") / "complete"
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{installed}", f"-L{installed}"]
    run("cc", EXAMPLES / "complete.c", *flags, f"-Wl,-rpath,{installed}", "-lllama", "-o", program)
    return program


def test_the_c_example_writes_what_transformers_does(complete, chat_gguf, reference, tokenizer):
    expected = greedy(reference, tokenizer, PROMPT, 32)
    assert run(complete, chat_gguf, PROMPT).stdout == expected + "\n"


def test_the_c_example_is_clean_under_valgrind(complete, fixtures):
    command = [complete, fixtures / "qwen3_5-trained/model.gguf", "The mill"]
    text = run(*VALGRIND, *command).stdout
    assert text.strip() and text == run(*command).stdout


def test_the_c_example_fails_cleanly_under_valgrind(complete, tmp_path):
    assert (
        "absent.gguf" in run(*VALGRIND, complete, tmp_path / "absent.gguf", "Hi", status=1).stderr
    )


def test_the_python_example_writes_what_transformers_does(chat_gguf, reference, tokenizer):
    question = "What is the capital of France?"
    expected = greedy(reference, tokenizer, [{"role": "user", "content": question}], 200)
    assert run(sys.executable, EXAMPLES / "chat.py", chat_gguf, question).stdout == expected + "\n"
