"""Write api.md from the docstrings of the public names. Run it with `make reference`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from docstring_parser import DocstringStyle, parse

import dratio
from dratio._api.answers import Answers
from dratio._api.base import RatioEstimator

PAGE = Path(__file__).with_name("api.md")
_TOP = """# API reference

Every public class and function, with its arguments. The other pages show how to use them, and
`dratio COMMAND --help` lists a command's flags. This page is made from the docstrings by
`make reference`.
"""
_SHARED = "Methods of every ratio estimator"
_TABLE = "The table of answers"
_INTERNAL = ("over",)
_SECTIONS = {
    "Weights": ["DensityRatio", _SHARED, "Grouped", "load"],
    "Inputs and targets": ["read", "Margins", "Counts"],
    "Answers with intervals": ["estimate", "effect", _TABLE, "replicate_weights"],
    "Monitoring and training": ["drift", "novelty", "ImportanceWeighted", "weighted_scorer"],
    "Kernel methods": ["KMM", "EnsembleKMM", "ULSIF", "KLIEP", "kernel_mean"],
    "Other estimators": ["ClassifierRatio", "KDERatio", "Ensemble"],
    "Densities": ["SparseKDE", "kl_divergence", "pairwise_kl", "plot_mds"],
    "Running jobs": ["checkpoint", "InputError", "SolverError", "ClusterError"],
    "Warnings": ["DratioWarning", "OverlapWarning"],
}


def _call(name: str, function: Any) -> str:
    """The signature, without types."""
    signature = inspect.signature(function)
    kept = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{name}{signature.replace(parameters=kept, return_annotation=signature.empty)}"


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _described(thing: Any) -> Iterator[str]:
    parsed = parse(inspect.getdoc(thing) or "", DocstringStyle.NUMPYDOC)
    yield (parsed.description or "").split(">>>")[0].replace("::", ":").strip()
    for kind, heading in (("param", "Argument"), ("attribute", "Attribute")):
        if own := [each for each in parsed.params if each.args[0] == kind]:
            lines = [f"| {heading} | Meaning |", "| --- | --- |"]
            for each in own:
                names = ", ".join(f"`{name.strip()}`" for name in each.arg_name.split(","))
                meaning = ". ".join(filter(None, [each.type_name, each.description]))
                lines.append(f"| {names} | {_cell(meaning)} |")
            yield "\n".join(lines)
    if found := re.search(
        r"^Returns\n-+\n(.*?)(\n\n\w+\n-+\n|\Z)", inspect.getdoc(thing) or "", re.M | re.S
    ):
        kind, *rest = found[1].split("\n    ", 1)
        yield "**Returns:** " + " ".join(". ".join([kind, *rest]).split())


def _methods(cls: type, without: type = object) -> Iterator[str]:
    """Those that dratio defines, less any that the class has from `without`."""
    for name, method in inspect.getmembers(cls, inspect.isroutine):
        is_own = str(getattr(method, "__module__", "")).startswith("dratio") and method.__doc__
        if (
            is_own
            and name[0] != "_"
            and name not in _INTERNAL
            and method is not getattr(without, name, None)
        ):
            yield f"#### `{_call(name, method)}`"
            yield from _described(method)


def _entry(name: str) -> Iterator[str]:
    yield f"### {name}"
    if name == _SHARED:
        yield from _methods(RatioEstimator)
    elif name == _TABLE:
        yield "`estimate` and `effect` give a data frame that has these methods too."
        yield from _methods(Answers)
    else:
        thing = getattr(dratio, name)
        is_class = inspect.isclass(thing)
        if not (is_class and issubclass(thing, Exception)):
            call = textwrap.fill(_call(f"dratio.{name}", thing), 100, subsequent_indent="    ")
            yield f"```text\n{call}\n```"
        yield from _described(thing)
        if is_class:
            yield from _methods(
                thing, RatioEstimator if issubclass(thing, RatioEstimator) else object
            )


def page() -> str:
    listed = {name for names in _SECTIONS.values() for name in names}
    if lacking := set(dratio.__all__) - listed:
        raise ValueError(f"Give {sorted(lacking)} a place in _SECTIONS.")
    parts = [_TOP.strip()]
    for title, names in _SECTIONS.items():
        parts += [f"## {title}", *(part for name in names for part in _entry(name))]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
