"""The first run, which compiles, must give the numbers of later runs, which load the code."""

import ast
from pathlib import Path

import dratio


def compiled_functions():
    for path in Path(dratio.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            marks = "".join(map(ast.unparse, getattr(node, "decorator_list", ())))
            if marks.startswith("jit("):
                yield node, "fastmath" in marks


def test_compiled_code_calls_no_function_that_may_reorder_its_sums():
    functions = list(compiled_functions())
    reordering = {node.name for node, fastmath in functions if fastmath}
    called = {
        ast.unparse(call.func).split(".")[-1]
        for node, _ in functions
        for call in ast.walk(node)
        if isinstance(call, ast.Call)
    }
    assert "gaussian" in reordering
    assert "_fill" in called
    assert not reordering & called
