"""Starts the real binary on a loopback port and points the official SDK at it.

    cargo test --workspace
    pip install -r tests/clients/requirements.txt
    pytest tests/clients

TOKENMILL_BIN names another binary than target/debug/tokenmill.
"""

import os
from pathlib import Path

import openai
import pytest
import scripted
import torch
import weather
from transformers import AutoModelForCausalLM, AutoTokenizer

from servers import HOST, serving

ROOT = Path(__file__).parents[2]
# Most tests expect the same bits, which no GPU promises.
os.environ["TOKENMILL_DEVICE"] = "cpu"


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    """For clients that read proxies from the environment."""
    monkeypatch.setenv("no_proxy", HOST)


@pytest.fixture(scope="session")
def repository():
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def model(repository):
    """The name that the model is served under."""
    return repository.split("/")[1]


@pytest.fixture(scope="session")
def command(repository):
    """Serves the model. A test that needs other flags adds them and starts its own server."""
    binary = Path(os.environ.get("TOKENMILL_BIN", ROOT / "target/debug/tokenmill"))
    if not binary.is_file():
        pytest.fail(f"{binary} does not exist; run `cargo build` or set TOKENMILL_BIN")
    return [binary.resolve(), "serve", repository]


@pytest.fixture(scope="session")
def server(command):
    with serving(command) as running:
        yield running


def connect(server, strict, key="unused"):
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=key,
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


@pytest.fixture(scope="session")
def agent_server(command):
    """Greedy and brief by default, since not every agent framework can ask for that."""
    flags = ["--temperature=0", "--max-tokens=64", f"--api-key={weather.KEY}"]
    with serving([*command, *flags]) as running:
        yield running


@pytest.fixture(scope="session")
def agent_client(agent_server):
    with connect(agent_server, strict=True, key=weather.KEY) as connected:
        yield connected


@pytest.fixture(scope="session")
def scripted_server(command, tokenizer, tmp_path_factory):
    """A model that thinks, and calls a tool without being forced to. SmolLM2 does neither."""
    folder = tmp_path_factory.mktemp("scripted")
    scripted.write(folder, tokenizer, weather.NAME, weather.ARGUMENTS)
    with serving([*command[:-1], folder]) as running:
        yield running


@pytest.fixture(scope="session")
def scripted_client(scripted_server):
    with connect(scripted_server, strict=True) as connected:
        yield connected


@pytest.fixture(scope="session")
def tokenizer(repository):
    return AutoTokenizer.from_pretrained(repository)


@pytest.fixture(scope="session")
def reference(repository):
    """The same model in transformers."""
    return AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32).eval()


@pytest.fixture(scope="session")
def ask(client, model):
    """A greedy chat reply. Fields go in `extra_body`, which takes those the SDK does not know."""

    def create(question, *, stream=False, **fields):
        return client.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": question}],
            stream=stream,
            extra_body={"temperature": 0, "max_tokens": 24} | fields,
        )

    return create


@pytest.fixture(scope="session")
def complete(client, model):
    """A greedy completion."""

    def create(prompt, **fields):
        extra_body = {"temperature": 0} | fields
        return client.completions.create(model=model, prompt=prompt, extra_body=extra_body)

    return create
