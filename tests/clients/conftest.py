"""Starts the real binary on a loopback port and points the official SDK at it.

    cargo test --workspace
    pip install -r tests/clients/requirements.txt
    pytest tests/clients

TOKENMILL_BIN names another binary than target/debug/tokenmill.
"""

import os
from pathlib import Path

import pytest
import scripted
import torch
import weather
from sdks import openai_client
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
def binary():
    path = Path(os.environ.get("TOKENMILL_BIN", ROOT / "target/debug/tokenmill"))
    if not path.is_file():
        pytest.fail(f"{path} does not exist; run `cargo build` or set TOKENMILL_BIN")
    return path.resolve()


@pytest.fixture(scope="session")
def command(binary, repository):
    """Serves the model. A test that needs other flags adds them and starts its own server."""
    return [binary, "serve", repository]


@pytest.fixture(scope="session")
def server(command):
    with serving(command) as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    with openai_client(server) as connected:
        yield connected


@pytest.fixture(scope="session")
def lenient_client(server):
    """For streamed completions and echoed scores, whose nulls the SDK's types wrongly forbid."""
    with openai_client(server, strict=False) as connected:
        yield connected


@pytest.fixture(scope="session")
def agent_server(command):
    """Greedy and brief by default, since not every agent framework can ask for that."""
    flags = ["--temperature=0", "--max-tokens=64", f"--api-key={weather.KEY}"]
    with serving([*command, *flags]) as running:
        yield running


@pytest.fixture(scope="session")
def agent_client(agent_server):
    with openai_client(agent_server, key=weather.KEY) as connected:
        yield connected


@pytest.fixture(scope="session")
def scripted_server(binary, tokenizer, tmp_path_factory):
    """A model that thinks, and calls a tool without being forced to. SmolLM2 does neither."""
    folder = tmp_path_factory.mktemp("scripted")
    scripted.write(folder, tokenizer, weather.NAME, weather.ARGUMENTS)
    with serving([binary, "serve", folder]) as running:
        yield running


@pytest.fixture(scope="session")
def scripted_client(scripted_server):
    with openai_client(scripted_server) as connected:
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
