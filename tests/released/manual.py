"""What a release's manual shows: its examples, and the names and flags that it mentions.

Run in a checkout of a release, `python -m tests.released.manual FILE` records them. A record is
never rewritten.
"""

import contextlib
import inspect
import io
import json
import re
import sys
from pathlib import Path

import dratio
from dratio._cli.main import main
from tests.test_docs import EXAMPLE, PAGES

COMMANDS = ("demo", "weights", "estimate", "effect", "drift", "predict", "kde", "compare", "run")
_FOR_CONTRIBUTORS = ("graph.md", "add-a-method.md")
_FLAG = r"(?<![\w-])--?[a-z][a-z-]*"


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return set(re.findall(_FLAG, out.getvalue()))


def callables():
    """Every public function, class and method, by its dotted name."""
    found = {}
    for name in dratio.__all__:
        found[name] = thing = getattr(dratio, name)
        for member, value in inspect.getmembers(thing, inspect.isroutine):
            if member[0] != "_" and str(getattr(value, "__module__", "")).startswith("dratio"):
                found[f"{name}.{member}"] = value
    return found


def parameters(function):
    is_error = isinstance(function, type) and issubclass(function, BaseException)
    return [] if is_error else list(inspect.signature(function).parameters)


if __name__ == "__main__":
    pages = {p.name: p.read_text("utf-8") for p in PAGES[:1] + PAGES[2:]}
    pages = {name: text for name, text in pages.items() if name not in _FOR_CONTRIBUTORS}
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", "\n".join(pages.values()), re.S))
    words, shown_flags = set(re.findall(r"\w+", code)), set(re.findall(_FLAG, code))
    examples = {name: [e[:2] for e in EXAMPLE.findall(text)] for name, text in pages.items()}
    record = {
        "examples": {name: found for name, found in examples.items() if found},
        "arguments": {
            name: [each for each in parameters(function) if each in words]
            for name, function in callables().items()
            if name.split(".")[-1] in words
        },
        "flags": {command: sorted(flags(command) & shown_flags) for command in COMMANDS},
    }
    Path(sys.argv[1]).write_text(json.dumps(record) + "\n")
