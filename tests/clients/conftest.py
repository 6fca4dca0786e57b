"""Starts the real binary on a loopback port and points the official SDK at it.

    cargo build --release
    pip install -r tests/clients/requirements.txt
    pytest tests/clients

TOKENMILL_BIN names another binary than target/release/tokenmill.
"""

import os
from pathlib import Path

import openai
import pytest

from servers import serving

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def repository():
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def model(repository):
    """The name that the model is served under."""
    return repository.split("/")[1]


@pytest.fixture(scope="session")
def server(repository):
    binary = Path(os.environ.get("TOKENMILL_BIN", ROOT / "target/release/tokenmill"))
    if not binary.is_file():
        pytest.fail(f"{binary} does not exist; run `cargo build --release` or set TOKENMILL_BIN")
    with serving([binary.resolve(), "serve", repository]) as running:
        yield running


def connect(server, strict):
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key="unused",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
        _strict_response_validation=strict,
    )


@pytest.fixture(scope="session")
def client(server):
    """Checks every reply against the SDK's types."""
    with connect(server, strict=True) as connected:
        yield connected


@pytest.fixture(scope="session")
def lenient_client(server):
    """For streamed completions and echoed scores, whose nulls the SDK's types wrongly forbid."""
    with connect(server, strict=False) as connected:
        yield connected
