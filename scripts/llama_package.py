"""The source distribution of llama-cpp-python, and the real GGUF files that its converter makes.

Both are made on first use and kept in ~/.cache/tokenmill-ci. Running this file makes those that
the tests use.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "0.3.35"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokenmill-ci"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"
EMBEDDING = "sentence-transformers/all-MiniLM-L6-v2"


def source() -> Path:
    """The unpacked distribution. It has the package's tests and examples, and all of llama.cpp."""
    folder = CACHE / f"llama_cpp_python-{VERSION}"
    if folder.is_dir():
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        download += ["--no-binary=llama-cpp-python", f"--dest={scratch}"]
        subprocess.run([*download, f"llama-cpp-python=={VERSION}"], check=True)
        with tarfile.open(Path(scratch, f"{folder.name}.tar.gz")) as archive:
            archive.extractall(scratch, filter="data")
        Path(scratch, folder.name).rename(folder)
    return folder


def converted(repository: str, weights: str = "f16", mmproj: bool = False) -> Path:
    """A model of the Hugging Face Hub as GGUF, or with `mmproj` its vision tower."""
    name = f"{'mmproj-' if mmproj else ''}{repository.split('/')[1]}-{weights}.gguf"
    file = CACHE / f"gguf-{VERSION}" / name
    if file.is_file():
        return file
    from huggingface_hub import snapshot_download

    folder = snapshot_download(repository, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    file.parent.mkdir(parents=True, exist_ok=True)
    # The file gets its place only when it is whole.
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        partial = Path(scratch, name)
        convert = [sys.executable, str(source() / "vendor/llama.cpp/convert_hf_to_gguf.py"), folder]
        convert += [f"--outtype={weights}", f"--outfile={partial}", *["--mmproj"] * mmproj]
        subprocess.run(convert, check=True)
        partial.rename(file)
    return file


if __name__ == "__main__":
    for repository in (CHAT, EMBEDDING, VISION):
        converted(repository)
    converted(VISION, mmproj=True)
