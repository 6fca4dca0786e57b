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

from schema_tasks import record
from servers import HOST, serving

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
VALID_BODIES = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hi"}], "logprobs": True},
    "/v1/completions": {"prompt": "Hi", "logprobs": 1},
}


@pytest.fixture(scope="module")
def small_server(command):
    """No request to it can take long."""
    with serving([*command, "--ctx=64", "--max-tokens=2"]) as running:
        yield running


@pytest.fixture(scope="module")
def document(small_server):
    return json.loads(small_server.get("/openapi.json"))


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", HOST)


def test_every_route_answers_as_documented(small_server, document, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{small_server.url}/openapi.json"]
    command += ["--phases=coverage,fuzzing", "--report-har-path=traffic.har"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

    traffic = json.loads((tmp_path / "traffic.har").read_text())["log"]["entries"]
    served = {it["request"]["url"] for it in traffic if it["response"]["status"] == 200}
    # It leaves out the route that it read the document from. Generation has the test below.
    routes = set(document["paths"]) - {"/openapi.json", "/v1/models/{id}", *VALID_BODIES}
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


def chunk_validator(document, route):
    """schemathesis checks a stream's events, but not JSON inside data that may also be `[DONE]`."""
    event = document["paths"][route]["post"]["responses"]["200"]["content"]["text/event-stream"]
    forms = event["schema"]["properties"]["data"]["anyOf"]
    (chunk,) = (form["contentSchema"] for form in forms if "contentSchema" in form)
    return jsonschema.Draft202012Validator(chunk | {"components": document["components"]})


@pytest.mark.parametrize("route", VALID_BODIES)
def test_generations_answer_as_documented(small_server, document, route):
    """Few random bodies are valid as a whole, so this varies a valid one a field at a time."""
    config = schemathesis.Config.from_str(CONFIG)
    operation = schemathesis.openapi.from_dict(document, config=config)[route]["POST"]
    validator, served, chunks = chunk_validator(document, route), Counter(), 0
    for number, (name, value) in enumerate(field_examples(document, route)):
        body = VALID_BODIES[route] | {"seed": 0, "stream": number % 2 == 1, name: value}
        case = operation.Case(body=body, media_type="application/json")
        response = case.call_and_validate(base_url=small_server.url)
        served[name] += response.status_code == 200
        for line in response.content.splitlines():
            if line.startswith(b"data: {"):
                validator.validate(json.loads(line.removeprefix(b"data: ")))
                chunks += 1
    assert served.total() > 100 and chunks > 100
    assert len(+served) > 0.8 * len(served), served
