"""The chat messages and JSON schemas that structured output is measured on."""

from typing import Any

TEXT = {"type": "string"}


def record(**properties: object) -> dict[str, Any]:
    """An object in the form that OpenAI's strict mode asks for."""
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


INGREDIENT = record(
    name=TEXT,
    amount={"type": "number", "minimum": 0},
    unit={"enum": ["g", "ml", "tsp", "tbsp", "piece"]},
)
RECIPE = record(
    title={"type": "string", "maxLength": 80},
    vegetarian={"type": "boolean"},
    minutes={"type": "integer", "minimum": 1, "maximum": 600},
    ingredients={"type": "array", "items": INGREDIENT, "minItems": 3, "maxItems": 12},
    steps={"type": "array", "items": TEXT, "minItems": 3},
)
RECIPES = [
    f"Give a recipe for {dish}, as JSON."
    for dish in ("pancakes", "lentil soup", "chicken curry", "apple pie")
]

STORIES = [
    f"Write a long story about {subject}, in one paragraph and without dialogue."
    for subject in ("a lighthouse keeper", "a flooded bakery", "a night train", "an old mill")
]
