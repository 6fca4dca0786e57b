"""schemathesis tries every route of /openapi.json and holds each answer to that document."""

import copy
import json
import subprocess
import sys
from collections import Counter

import hypothesis
import jsonschema
import pytest
import schemathesis
import scripted
from routed import FIXTURES
from weather import FUNCTION

from schema_tasks import record
from servers import serving

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]
CONFIG = """
suppress-health-check = ["all"]
max-redirects = 0
generation = { deterministic = true, max-examples = 20 }
# Each of these would leave a part of the document untested.
warnings.fail-on = ["unresolvable_reference", "missing_deserializer", "unsupported_regex"]
checks.enabled = false
""" + "".join(f"checks.{name}.enabled = true\n" for name in CHECKS)
GREETING = [{"role": "user", "content": "Hi"}]
VALID_BODIES = {
    "/v1/chat/completions": {"messages": GREETING, "logprobs": True},
    "/v1/completions": {"prompt": "Hi", "logprobs": 1},
    "/v1/responses": {"input": "Hi"},
    "/v1/messages": {"messages": GREETING, "max_tokens": 2},
}
RENDERED = ["/v1/chat/completions", "/v1/completions", "/v1/responses"]
# For each route, a tiny model that serves it and a valid body.
POOLING = {
    "/v1/embeddings": ("bert", {"input": "Hi"}),
    "/v1/reward": ("llama-reward", {"messages": GREETING}),
    "/v1/chat/reward": ("bert-classifier", {"messages": GREETING}),
    "/v1/rerank": ("bert-classifier", {"query": "Hi", "documents": ["Ho", {"text": "Hm"}]}),
    "/v2/rerank": ("bert-classifier", {"query": "Hi", "documents": ["Ho"]}),
}
TOOL_BODIES = {
    "/v1/chat/completions": {"tools": [{"type": "function", "function": FUNCTION}]},
    "/v1/responses": {"tools": [{"type": "function", **FUNCTION}]},
    "/v1/messages": {
        "tools": [{"name": FUNCTION["name"], "input_schema": FUNCTION["parameters"]}],
        "max_tokens": 64,
    },
}


@pytest.fixture(scope="module")
def small_server(command):
    """No request to it can take long."""
    with serving([*command, "--ctx=64", "--max-tokens=2"]) as running:
        yield running


@pytest.fixture(scope="module")
def document(small_server):
    return json.loads(small_server.get("/openapi.json"))


def test_every_route_answers_as_documented(small_server, document, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{small_server.url}/openapi.json"]
    command += ["--phases=coverage,fuzzing", "--report-har-path=traffic.har"]
    # Trying these from nothing takes long. The tests below vary a valid body for each.
    twins = ["/v2/rerank", *(f"{route}/render" for route in RENDERED)]
    command += [f"--exclude-path={route}" for route in twins]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

    traffic = json.loads((tmp_path / "traffic.har").read_text())["log"]["entries"]
    served = {it["request"]["url"] for it in traffic if it["response"]["status"] == 200}
    # It leaves out the route that it read the document from. The others have the tests below.
    others = {"/v1/models/{id}", "/v1/responses/{id}", "/v1/messages/count_tokens", *VALID_BODIES}
    routes = set(document["paths"]) - {"/openapi.json", *others, *POOLING, *twins}
    assert {small_server.url + route for route in routes} <= served


def field_examples(document, route):
    """Each field of the route's body, with values that schemathesis draws from its schema."""
    narrow = copy.deepcopy(document)
    content = narrow["paths"][route]["post"]["requestBody"]["content"]["application/json"]
    request = document["components"]["schemas"][content["schema"]["$ref"].split("/")[-1]]
    for name, schema in request["properties"].items():
        content["schema"] = record(**{name: schema})
        operation = schemathesis.openapi.from_dict(narrow)[route]["POST"]
        yield from ((name, body[name]) for body in bodies(operation) if body[name] is not None)


def bodies(operation):
    """The same ones in every run."""
    drawn = []

    @hypothesis.given(operation.as_strategy())
    @hypothesis.settings(
        max_examples=8,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    def collect(case):
        drawn.append(case.body)

    collect()
    return drawn


def operations(document):
    return schemathesis.openapi.from_dict(document, config=schemathesis.Config.from_str(CONFIG))


def chunks_in(stream):
    lines = (line for line in stream.splitlines() if line.startswith(b"data: {"))
    return [json.loads(line.removeprefix(b"data: ")) for line in lines]


def chunk_validator(document, route):
    """schemathesis checks a stream's events, but not JSON inside data that may also be `[DONE]`."""
    event = document["paths"][route]["post"]["responses"]["200"]["content"]["text/event-stream"]
    data = event["schema"]["properties"]["data"]
    forms = data.get("anyOf", [data])
    (chunk,) = (form["contentSchema"] for form in forms if "contentSchema" in form)
    return jsonschema.Draft202012Validator(chunk | {"components": document["components"]})


@pytest.mark.parametrize("route", VALID_BODIES)
def test_generations_answer_as_documented(small_server, document, route):
    """Few random bodies are valid as a whole, so this varies a valid one a field at a time."""
    routes, rendered = operations(document), 0
    operation = routes[route]["POST"]
    validator, served, chunks = chunk_validator(document, route), Counter(), 0
    for number, (name, value) in enumerate(field_examples(document, route)):
        body = VALID_BODIES[route] | {"seed": 0, "stream": number % 2 == 1, name: value}
        case = operation.Case(body=body, media_type="application/json")
        response = case.call_and_validate(base_url=small_server.url)
        served[name] += response.status_code == 200
        for chunk in chunks_in(response.content):
            validator.validate(chunk)
            chunks += 1
        if route in RENDERED:
            case = routes[f"{route}/render"]["POST"].Case(body=body, media_type="application/json")
            rendered += case.call_and_validate(base_url=small_server.url).status_code == 200
    assert served.total() > 100 and chunks > 100
    assert rendered > 100 or route not in RENDERED
    assert len(+served) > 0.8 * len(served), served


@pytest.mark.parametrize("route", POOLING)
def test_pooling_answers_as_documented(binary, document, route):
    operation, served = operations(document)[route]["POST"], Counter()
    fixture, valid = POOLING[route]
    with serving([binary, "serve", FIXTURES / fixture / "hf"]) as server:
        for name, value in field_examples(document, route):
            case = operation.Case(body=valid | {name: value}, media_type="application/json")
            served[name] += case.call_and_validate(base_url=server.url).status_code == 200
    assert len(+served) > 0.6 * len(served), served


def served_body(server, operation, **parts):
    response = operation.Case(**parts).call_and_validate(base_url=server.url)
    assert response.status_code == 200
    return response.content


def test_stored_responses_and_token_counts_answer_as_documented(small_server, document):
    routes = operations(document)
    made = small_server.post("/v1/responses", VALID_BODIES["/v1/responses"])
    for method in ("GET", "DELETE"):
        operation = routes["/v1/responses/{id}"][method]
        served_body(small_server, operation, path_parameters={"id": made["id"]})
    operation = routes["/v1/messages/count_tokens"]["POST"]
    served_body(small_server, operation, body={"messages": GREETING}, media_type="application/json")


@pytest.mark.parametrize("route", RENDERED)
def test_rendered_prompts_answer_as_documented(small_server, document, route):
    operation = operations(document)[f"{route}/render"]["POST"]
    body = VALID_BODIES[route]
    assert b"token_ids" in served_body(
        small_server, operation, body=body, media_type="application/json"
    )


@pytest.mark.parametrize("route", TOOL_BODIES)
def test_calls_and_reasoning_answer_as_documented(scripted_server, document, route):
    operation, validator = operations(document)[route]["POST"], chunk_validator(document, route)
    for stream in (False, True):
        body = VALID_BODIES[route] | TOOL_BODIES[route] | {"stream": stream}
        content = served_body(scripted_server, operation, body=body, media_type="application/json")
        assert scripted.THOUGHT.encode() in content and b"Paris" in content
    for chunk in chunks_in(content):
        validator.validate(chunk)
