"""The tests name every core function, and the manual lists exactly those that are out of scope."""

import ast
import re
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def test_each_core_function_is_used_by_a_test():
    core = set((HERE / "core_functions.txt").read_text().split())
    assert len(core) == 80
    files = [*HERE.glob("test_*.py"), *HERE.glob("*/*.py")]
    trees = (ast.parse(file.read_text()) for file in files)
    nodes = [node for tree in trees for node in ast.walk(tree)]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    used |= {node.id for node in nodes if isinstance(node, ast.Name)}
    assert sorted(core - used) == []


def test_the_manual_lists_the_functions_that_are_out_of_scope():
    source = "".join(file.read_text() for file in (ROOT / "crates/capi/src").rglob("*.rs"))
    refusing = set(re.findall(r'\bunsupported\(\s*"(\w+)"', source))
    section = (ROOT / "docs/libllama.md").read_text().split("## Out of scope\n")[1].split("\n#")[0]
    cells = [line.split("|")[2] for line in section.splitlines() if line.startswith("|")]
    assert refusing and set(re.findall(r"`(\w+)`", "".join(cells))) == refusing
