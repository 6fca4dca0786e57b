"""The tool that the tests of tool loops offer, and the key of the servers that they use."""

from typing import Literal

import pydantic

KEY = "agent-test-key"
NAME = "get_weather"
DESCRIPTION = "Get the weather in a city."
QUESTION = "What is the weather in Paris?"
ARGUMENTS = {"city": "Paris"}
# No model would guess the number, so an answer with it has read the result.
DEGREES = "37"
REPORT = f"It is {DEGREES} degrees in Paris."

City = Literal["London", "Paris", "Tokyo"]


class Place(pydantic.BaseModel, extra="forbid"):
    city: City


FUNCTION = {"name": NAME, "description": DESCRIPTION, "parameters": Place.model_json_schema()}
