"""The recipes' transformers code runs, and gives what ours does wherever the page says so."""

import re
from pathlib import Path

import pytest
import tiny

import workbench as wb

PAGE = Path(__file__).parent.parent / "docs/recipes.md"
SAME = {
    "Use a model that is already loaded": "text",
    "Chat": "reply",
    "Search with beams": "beams",
    "Apply a logits processor": "text",
    "Get the scores of tokens": "logprobs",
}


@pytest.mark.real
def test_the_recipes_agree_with_transformers():
    section = PAGE.read_text("utf-8").split("\n## From transformers\n")[1].split("\n## ")[0]
    recipes = dict(recipe.split("\n", 1) for recipe in section.split("\n### ")[1:])
    assert SAME.keys() <= recipes.keys()
    theirs = {"name": tiny.SMOLLM}
    ours = {"name": tiny.SMOLLM, "wb": wb, "lm": tiny.pretrained(tiny.SMOLLM)}
    for title, recipe in recipes.items():
        blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", recipe, flags=re.DOTALL | re.MULTILINE))
        exec(blocks["py"], theirs)
        exec(blocks["python"], ours)
        if variable := SAME.get(title):
            assert ours.pop(variable) == pytest.approx(theirs.pop(variable), abs=2e-3), title
