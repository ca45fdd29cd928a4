"""Reading model format 1, which stored each record under its class's name."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import sparse

from dratio._checks.evidence import Evidence, Side
from dratio._core import archive
from dratio._core.archive import Fields
from dratio._core.layout import Layout
from dratio._core.records import Block
from dratio._data.encoding import Encoding
from dratio._data.moments import Moments
from dratio._learn.learner import OnFeatures
from dratio._write.model_format import schema
from dratio._write.model_format.kinds import Model
from dratio._write.model_format.states import DensityState, RatioState

_SAME_FIELDS = {
    "Described": "estimator",
    "Table": "table",
    "Labels": "index",
    "Variables": "dataset",
    "Encoding": "encoding",
    "Column": "column",
    "Kernel": "kernel",
    "Link": "link",
    "Density": "density",
    "KernelSum": "kernel-sum",
    "Capped": "capped",
    "Blend": "blend",
    "Odds": "odds",
    "Standardised": "standardised",
    "Quotient": "quotient",
}
_KINDS = {kind.name: kind for kind in schema.KINDS}


def _kmm_ratio(fields: Fields) -> object:
    design = fields.pop("design")
    basis = design.pop("features")["basis"]
    return _KINDS["kmm-ratio"].made_from({"basis": basis, **design, **fields})


_REARRANGED: dict[str, Callable[[Fields], object]] = {
    "Basis": lambda fields: fields["kernel"].at(fields["points"]),
    "KmmRatio": _kmm_ratio,
    # These wait, as plain fields, for the record that holds them.
    "Features": dict,
    "Design": dict,
    "Survey": dict,
    "Evidence": dict,
}


def _build(name: str, fields: Fields) -> object:
    if name in _SAME_FIELDS:
        return _KINDS[_SAME_FIELDS[name]].made_from(fields)
    return _REARRANGED[name](fields)


def _side(survey: Fields, layout: Layout, used_rows: int) -> Side:
    """Rebuild what format 1 kept of a sample. It stored features, in the order of the rows."""
    totals = {name: survey[name] for name in ("rows", "chunks", "mass", "square_mass")}
    figures = {name: survey[name] for name in ("mean", "variance", "between")}
    rows = layout.compact(survey["sample_rows"])
    sample = Block(rows, survey["sample_weights"], numbers=survey["numbers"])
    moments = Moments(used_rows=used_rows, **totals, **figures)
    return Side(layout, moments, sample.take(np.argsort(survey["keys"])))


def _ratio_state(encoding: Encoding, private: Fields) -> RatioState:
    old, fit = private["evidence"], private["function"]
    layout = encoding.layout(sparse.issparse(old["source"]["sample_rows"]))
    source, target = old.pop("source"), old.pop("target")
    is_whole = len(source["keys"]) < source["limit"]
    evidence = Evidence(
        _side(source, layout, len(source["keys"]) if is_whole else source["rows"]),
        _side(target, layout, target["rows"]),
        **old,
    )
    if fit is not None and not layout.is_plain:
        fit = OnFeatures(layout, fit)
    return RatioState(encoding, fit, evidence, private["index"], private["seed"])


def read(path: Path) -> Model:
    described, attributes, private = archive.read(path, _build)
    encoding, attributes = private["encoding"], attributes | {"notes": ()}
    if "density" not in private:
        return Model(described, attributes, _ratio_state(encoding, private))
    data = _side(private["survey"], encoding.layout(), private["survey"]["rows"])
    return Model(described, attributes, DensityState(encoding, private["density"], data))
