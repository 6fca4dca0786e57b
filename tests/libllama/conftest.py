"""Installs our library in a temporary folder, and points llama-cpp-python at it.

    cargo build --workspace --lib --bins --examples
    CMAKE_ARGS=-DLLAMA_BUILD=OFF pip install -r .ci/requirements.txt
    pytest tests/libllama

TOKENMILL_LIB names another library than target/debug/libllama.so.
"""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

import llama_package

ROOT = Path(__file__).parents[2]


def pytest_configure(config):
    """The package loads the library on import, so this cannot wait for a fixture."""
    library = Path(os.environ.get("TOKENMILL_LIB", ROOT / "target/debug/libllama.so"))
    if not library.is_file():
        raise pytest.UsageError(f"{library} does not exist; run `cargo build --workspace`")
    folder = tempfile.TemporaryDirectory(prefix="libllama-")
    config.add_cleanup(folder.cleanup)
    install = [ROOT / "scripts/install_libllama.sh", folder.name, library]
    subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    os.environ["LLAMA_CPP_LIB_PATH"] = os.environ["MTMD_CPP_LIB"] = folder.name
    # Most tests expect the same bits, which no GPU promises.
    os.environ["TOKENMILL_DEVICE"] = "cpu"


@pytest.fixture(scope="session")
def installed():
    """The folder with libllama.so, libmtmd.so and the header."""
    return Path(os.environ["LLAMA_CPP_LIB_PATH"])


@pytest.fixture(scope="session")
def fixtures():
    """The folder of tiny models."""
    return ROOT / "tests/fixtures"


@pytest.fixture(scope="session")
def package_source():
    return llama_package.source()


@pytest.fixture(scope="session")
def chat_gguf():
    return llama_package.converted(llama_package.CHAT)


@pytest.fixture(scope="session")
def embedding_gguf():
    return llama_package.converted(llama_package.EMBEDDING)


@pytest.fixture(scope="session")
def vision_gguf():
    return llama_package.converted(llama_package.VISION)


@pytest.fixture(scope="session")
def vision_mmproj():
    return llama_package.converted(llama_package.VISION, mmproj=True)


@pytest.fixture(scope="session")
def tokenizer():
    """That of `chat_gguf`, in transformers."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(llama_package.CHAT)


@pytest.fixture(scope="session")
def reference():
    """The model of `chat_gguf`, in transformers."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(llama_package.CHAT, dtype="float32")
    return model.eval().requires_grad_(False)


@pytest.fixture
def errors():
    """The lines that the library logs as errors during the test."""
    import llama_cpp

    error_level = 4
    lines = []

    @llama_cpp.llama_log_callback
    def collect(level, text, _):
        if level == error_level:
            lines.append(text.decode())

    callback, data = llama_cpp.llama_log_callback(), ctypes.c_void_p()
    llama_cpp.llama_log_get(ctypes.byref(callback), ctypes.byref(data))
    llama_cpp.llama_log_set(collect, None)
    yield lines
    llama_cpp.llama_log_set(callback, data)
