"""The official SDKs, pointed at a local server. They use no proxy and never retry."""

import anthropic
import openai


def openai_client(server, *, strict=True, key="unused", verify=True):
    """With `strict`, it checks every reply against the SDK's types."""
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=key,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False, verify=verify),
        _strict_response_validation=strict,
    )


def anthropic_client(server, **credentials):
    return anthropic.Anthropic(
        base_url=server.url,
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        _strict_response_validation=True,
        **credentials or {"api_key": "unused"},
    )
