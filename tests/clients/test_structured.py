"""Constrained replies from a real model, judged by pydantic, jsonschema and Python's `re`."""

import json
import re
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest

# Hot enough that the model would break every format if it could.
WILD = {"temperature": 1.5, "seed": 1, "n": 4, "max_tokens": 160}
CITY = "Describe Paris as JSON, with its name, its population and whether it is a capital."
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 1, "maxLength": 12},
        "population": {"type": "integer", "minimum": 1000, "maximum": 50_000_000},
        "capital": {"type": "boolean"},
    },
    "required": ["name", "population", "capital"],
    "additionalProperties": False,
}
KEYWORDS = {
    "number": {"type": "number", "enum": [-1.5, 0, 2.25]},
    "multiple": {"type": "integer", "exclusiveMinimum": 10, "maximum": 99, "multipleOf": 7},
    "pattern": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
    "format": {"type": "string", "format": "ipv4"},
    "unicode": {"enum": ["東京", 'say "é"', "🙂\n", None]},
    "tuple": {
        "type": "array",
        "prefixItems": [{"type": "boolean"}, {"const": {"a": [1]}}],
        "items": False,
        "minItems": 2,
    },
    "reference": {
        "$defs": {"bit": {"anyOf": [{"type": "null"}, {"enum": [0, 1]}]}},
        "type": "array",
        "items": {"$ref": "#/$defs/bit"},
        "minItems": 2,
        "maxItems": 4,
    },
}


class Sight(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=24)
    kind: Literal["museum", "tower", "park"]


class City(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=24)
    capital: bool
    founded: int | None = pydantic.Field(ge=0, le=2100)
    sights: list[Sight] = pydantic.Field(min_length=1, max_length=2)


def finished(reply):
    """The text of every choice, none of which may have been cut off."""
    assert {choice.finish_reason for choice in reply.choices} == {"stop"}
    return [choice.message.content for choice in reply.choices]


def test_the_sdk_parses_a_model_whole_and_streamed(client, model):
    fields = {"model": model, "messages": [{"role": "user", "content": CITY}], "temperature": 0}
    fields |= {"response_format": City, "max_completion_tokens": 200}
    message = client.chat.completions.parse(**fields).choices[0].message
    assert message.parsed.name == "Paris"
    assert list(json.loads(message.content)) == list(City.model_fields)

    with client.chat.completions.stream(**fields) as stream:
        events = list(stream)
    assert "".join(it.delta for it in events if it.type == "content.delta") == message.content
    assert [it.parsed for it in events if it.type == "content.done"] == [message.parsed]


def test_the_sdk_notices_a_reply_that_was_cut_off(client, model):
    messages = [{"role": "user", "content": CITY}]
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(
            model=model, messages=messages, response_format=City, max_completion_tokens=4
        )


def test_every_way_to_give_a_schema_gives_the_same_valid_replies(ask):
    replies = finished(ask(CITY, guided_json=SCHEMA, **WILD))
    assert len(set(replies)) > 1
    for reply in replies:
        jsonschema.validate(json.loads(reply), SCHEMA)
    for fields in [
        {"guided_json": json.dumps(SCHEMA)},
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
        {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "a", "schema": SCHEMA},
            }
        },
    ]:
        assert finished(ask(CITY, **fields, **WILD | {"n": 1})) == replies[:1], fields


@pytest.mark.parametrize("name", KEYWORDS)
def test_schema_keywords_hold(ask, name):
    for reply in finished(ask("Tell me a story.", guided_json=KEYWORDS[name], **WILD)):
        checker = jsonschema.FormatChecker()
        jsonschema.validate(json.loads(reply), KEYWORDS[name], format_checker=checker)


def test_json_mode_gives_an_object(ask):
    question = 'Write {"city": "Paris"} with Rome in place of Paris.'
    assert (
        not ask(question, response_format={"type": "text"})
        .choices[0]
        .message.content.startswith("{")
    )
    (reply,) = finished(ask(question, response_format={"type": "json_object"}, max_tokens=80))
    assert isinstance(json.loads(reply), dict)


def test_a_completion_is_constrained_too(complete):
    for choice in complete("Paris, as JSON:\n", guided_json=SCHEMA, **WILD).choices:
        jsonschema.validate(json.loads(choice.text), SCHEMA)


@pytest.mark.parametrize("pattern", [r"\(\d{3}\) \d{3}-\d{4}", "^(yes|no), [α-ω]{2,4}🙂$"])
def test_a_regex_matches_the_whole_reply(ask, pattern):
    for reply in finished(ask("Tell me a story.", guided_regex=pattern, **WILD)):
        assert re.fullmatch(pattern, reply, re.ASCII)


def test_a_choice_is_one_of_the_strings(ask):
    choices = ["Once", "Once upon", 'a "b" | c', "東京"]
    assert set(finished(ask("Tell me a story.", guided_choice=choices, **WILD))) <= set(choices)


GBNF = """
    root ::= one_term (" + " one_term){1,2} " == " number
    one_term ::= number | "(" number " * " number ")"
    number ::= [1-9] [0-9]?
"""
LARK = """
start: term " + " term (" + " term)? " == " NUMBER
term: NUMBER | "(" NUMBER " * " NUMBER ")"
NUMBER: /[1-9][0-9]?/
"""


@pytest.mark.parametrize(
    "fields", [{"grammar": GBNF}, {"guided_grammar": GBNF}, {"guided_grammar": LARK}]
)
def test_a_grammar_gives_its_language(ask, fields):
    number = "[1-9][0-9]?"
    term = rf"({number}|\({number} \* {number}\))"
    for reply in finished(ask("Write a sum.", **fields, **WILD)):
        assert re.fullmatch(rf"{term}( \+ {term}){{1,2}} == {number}", reply)


@pytest.mark.parametrize("field", ["structural_tag", "response_format"])
def test_a_trigger_starts_a_structure_amid_free_text(ask, field):
    question, begin, end = "What is the capital of France?", "Paris<city>", "</city>"
    tag = {"structures": [{"begin": begin, "schema": SCHEMA, "end": end}], "triggers": ["Paris"]}
    value = json.dumps(tag) if field == "structural_tag" else tag | {"type": "structural_tag"}
    text = ask(question, max_tokens=80, **{field: value}).choices[0].message.content
    before, tagged = text.split(begin, 1)
    assert before == ask(question).choices[0].message.content.split("Paris")[0] != ""
    assert end in tagged
    jsonschema.validate(json.loads(tagged.split(end)[0]), SCHEMA)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"guided_json": {"properties": {"id": {"not": {"const": 1}}}}}, "#/properties/id"),
        ({"guided_regex": "(a"}, "unclosed group"),
        ({"guided_grammar": "root ::= missing"}, "missing"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "guided_choice"),
    ],
)
def test_a_bad_constraint_is_refused_before_the_stream_starts(ask, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as error:
        ask(CITY, stream=True, **fields)
    assert error.value.param in fields
