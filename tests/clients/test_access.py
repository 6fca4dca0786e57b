"""The official SDK against a server that has API keys and speaks TLS."""

import ssl

import openai
import pytest
import trustme
from sdks import openai_client

from servers import HOST, serving

KEYS = ["first-test-key", "second-test-key"]
GREETING = [{"role": "user", "content": "Hello!"}]


@pytest.fixture(scope="module")
def connect(command, tmp_path_factory):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    pem = tmp_path_factory.mktemp("tls") / "server.pem"
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pem)
    flags = ["--tls-cert", pem, "--tls-key", pem, *(f"--api-key={key}" for key in KEYS)]
    with serving([*command, *flags], trusting) as server:
        yield lambda key: openai_client(server, key=key, verify=trusting)


@pytest.mark.parametrize("key", KEYS)
def test_each_key_gets_a_stream(connect, model, key):
    fields = {"model": model, "messages": GREETING, "temperature": 0, "max_completion_tokens": 4}
    with connect(key) as client:
        chunks = client.chat.completions.create(**fields, stream=True)
        streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert streamed == client.chat.completions.create(**fields).choices[0].message.content != ""


@pytest.mark.parametrize("key", ["wrong", KEYS[0][:-1], KEYS[0] + "s"])
def test_a_wrong_key_is_an_authentication_error(connect, model, key):
    with connect(key) as client:
        with pytest.raises(openai.AuthenticationError):
            client.models.list()
        with pytest.raises(openai.AuthenticationError) as error:
            client.chat.completions.create(model=model, messages=GREETING)
    assert error.value.code == "invalid_api_key"
    assert error.value.request_id


def test_a_foreign_page_is_denied_even_with_the_key(connect):
    with connect(KEYS[0]) as client, pytest.raises(openai.PermissionDeniedError):
        client.models.list(extra_headers={"Origin": "https://chat.example"})
