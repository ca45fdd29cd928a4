"""Saving and opening a model file."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import dratio
from dratio._core import archive
from dratio._core.arrays import dense
from dratio._core.errors import InputError
from dratio._learn.calibration.fit import OnMoreColumns
from dratio._learn.stack.dense_shift import DenseScore
from dratio._write import destinations
from dratio._write.model_format import schema, v1
from dratio._write.model_format.kinds import Kind, Model
from dratio._write.model_format.states import DensityState

VERSION = 4


def fitted_from(path: Path) -> tuple[str, ...]:
    """The fingerprints of the files that a saved model was fitted from. `opened` reports damage."""
    with contextlib.suppress(*archive.DAMAGE, OSError):
        return tuple(map(str, archive.read_header(path)["fitted_from"]))
    return ()


def save(
    path: Path, model: Model, own_kinds: Sequence[Kind], rows: bool, inputs: Sequence[str]
) -> None:
    """Write a model file.

    `own_kinds` are the kinds that the estimator adds to the schema, and `inputs` are the
    fingerprints of the files that it was fitted from.
    """
    destinations.check(path, "model", fingerprints=inputs)
    kinds = (*schema.KINDS, *own_kinds)

    def split(value: object) -> tuple[str, Mapping[str, object]]:
        for kind in kinds:
            if isinstance(value, kind.cls):
                if not rows and isinstance(value, DenseScore) and value.holds_rows:
                    raise InputError(
                        "This model comes from an earlier release, and has kernels that are "
                        "centred on rows of the data. Fit it again, or save it with rows=True."
                    )
                return kind.name, kind.fields_of(value)
        raise TypeError(f"a {type(value).__name__} is not plain data")

    header = {"format": "dratio-model", "version": VERSION, "written_by": dratio.__version__}
    try:
        with destinations.writing(path, "model") as draft:
            archive.write(draft, header | {"fitted_from": inputs}, model, split, compress=True)
    except TypeError as error:
        raise InputError(
            f"This model cannot be saved, because {error}. Use lists or arrays for settings."
        ) from error


def _read(path: Path, kinds_of: Callable[[str], Sequence[Kind]]) -> Model:
    header = archive.read_header(path)
    if header["format"] != "dratio-model":
        raise ValueError("it has another format")
    if header["version"] > VERSION:
        raise InputError(
            f"{path} has model format {header['version']}, from dratio "
            f"{header.get('written_by')}. This dratio reads up to format {VERSION}: upgrade it."
        )
    if header["version"] == 1:
        return v1.read(path)
    kinds = {kind.name: kind for kind in schema.KINDS}

    def build(name: str, fields: archive.Fields) -> object:
        if name == "estimator":  # It comes before the state, which may use its kinds.
            kinds.update({kind.name: kind for kind in kinds_of(fields["name"])})
        return kinds[name].made_from(fields)

    return archive.read(path, build)


def _tried(model: Model) -> Model:
    """Try a loaded model on one row, which shows whether its records agree on the columns."""
    state: Any = model.state
    if isinstance(state, DensityState):
        layout = state.encoding.layout()
        state.density(dense(layout.expand(layout.fills[None])))
    elif getattr(state, "fit", None) is not None:
        owner = state.fit if isinstance(state.fit, OnMoreColumns) else state
        for function in (owner.fit, *state.variations):
            if not 0 <= function(owner.encoding.layout().fills[None]).item() < math.inf:
                raise ValueError("its ratio is not a positive number")
    return model


@contextlib.contextmanager
def opened(path: Path, kinds_of: Callable[[str], Sequence[Kind]]) -> Iterator[Model]:
    """Yield what `save` was given. A fault while it is in use counts as damage to the file."""
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check the path.")
    try:
        yield _tried(_read(path, kinds_of))
    except (InputError, PermissionError):
        raise
    except (*archive.DAMAGE, ArithmeticError, AttributeError, OSError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged or is not a dratio model ({error}). Copy or save it again."
        ) from error
