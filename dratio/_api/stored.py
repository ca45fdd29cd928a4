"""Keeping a fit on an estimator, saving it, and loading it again."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dratio._api import options
from dratio._core import registry
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.encoding import Encoding
from dratio._engine.row_values import gathered, is_lazy
from dratio._read.sample import Sample
from dratio._write.destinations import fingerprint
from dratio._write.model_format.kinds import Described, Kind, Model
from dratio._write.model_format.settings import migrated
from dratio._write.model_format.states import DensityState, GroupedState, Predictor, RatioState

State = TypeVar("State", RatioState, DensityState, GroupedState)

_FROM_THE_ENCODING = ("n_features_in_", "feature_names_in_")
_OF_ROWS = ("weights_", "ratio_", "diagnostics_")
"""The attributes that come from rows.

A model without rows lacks the first two, and in format 3 also the last.
"""


class RowsNotSaved(InputError, AttributeError):
    """Raised when a model needs rows that were not saved.

    It is an AttributeError too, so that `hasattr` can ask for the weights.
    """

    def __str__(self) -> str:
        return (
            "This needs the rows of the fit, and the model was saved without them. Use predict "
            "on the source, or save the model with rows=True (--keep-rows)."
        )


class PerRow:
    """An attribute with a value for each source row, which is a NumPy array to whoever reads it.

    Of a long source, the values stay beside its chunks until then.
    """

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, model: object, _: type | None = None) -> Array:
        if model is None or self.name not in vars(model):
            raise AttributeError(self.name)
        return cast(Array, gathered(vars(model)[self.name]))

    def __set__(self, model: object, values: Array) -> None:
        vars(model)[self.name] = values

    def __delete__(self, model: object) -> None:
        del vars(model)[self.name]


def per_row(model: object, name: str = "weights_") -> Array:
    """A model's `weights_` or `ratio_`, without fetching it from the workers."""
    return cast(Array, vars(model)[name] if name in vars(model) else getattr(model, name))


def has_rows(model: object) -> bool:
    """Whether a model has been fitted, and has kept its weights."""
    return "weights_" in getattr(model, "__dict__", ()) or hasattr(model, "weights_")


class Stored(BaseEstimator, Generic[State]):
    _kinds: ClassVar[Sequence[Kind]] = ()
    """The kinds of record that this estimator's fits add to the model format."""

    _state: State
    _cache: dict[str, Any]
    """Results that are worked out from the fit when they are first asked for."""
    _inputs: tuple[str, ...] = ()
    """The fingerprints of the files that the model was fitted from, which no output may replace."""
    _file: str | None = None
    """The fingerprint of the file that the model was loaded from."""
    _chunks: tuple[int, ...] = ()
    """The rows in each chunk of the source, if the weights are to be lazy as the source is."""
    notes_: tuple[str, ...]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _shown(self) -> Self:
        """A copy without the attributes that scikit-learn would fetch from workers to list them."""
        shown: Any = object.__new__(type(self))
        vars(shown).update(
            (k, v) for k, v in vars(self).items() if k not in _OF_ROWS or not is_lazy(v)
        )
        return cast(Self, shown)

    def __dir__(self) -> list[str]:
        return sorted({*BaseEstimator.__dir__(self._shown()), *vars(self)})

    def _repr_html_inner(self) -> str:
        """What a notebook shows: the settings, and under those a fitted model's verdict."""
        diagram, summary = str(self._shown()._html_repr()), getattr(self, "summary", None)
        if summary is None or "_state" not in vars(self):
            return diagram
        with contextlib.suppress(RowsNotSaved):  # A file of format 3 may have no verdict.
            return f"{diagram}{summary()._repr_html_()}"
        return diagram

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self), **html}

    def _attributes(self) -> list[str]:
        return [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]

    def _store(self, state: State | Predictor, attributes: Mapping[str, object]) -> Self:
        """Replace any earlier fit. Each attribute's name gains a trailing underscore."""
        for name in self._attributes():
            delattr(self, name)
        self._cache, self._inputs, self._file, self._chunks = {}, (), None, ()
        self._state, encoding = cast(State, state), state.encoding
        self.n_features_in_ = len(encoding.names) if encoding.names else encoding.width
        if encoding.names:
            self.feature_names_in_ = np.array(encoding.names, object)
        for name, value in attributes.items():
            setattr(self, f"{name}_", value)
        return self

    def _fitted(self) -> State:
        check_is_fitted(self)
        if isinstance(self._state, Predictor):
            raise RowsNotSaved
        return self._state

    if not TYPE_CHECKING:  # A type checker would take any name for an attribute.

        def __getattr__(self, name: str) -> object:
            if name in _OF_ROWS and "_state" in vars(self) and "weights_" not in vars(self):
                raise RowsNotSaved
            return object.__getattribute__(self, name)

    def _without_rows(self) -> Self:
        """A copy that holds no row of the data, and no row's label."""
        raise NotImplementedError

    def _as_stored(self) -> Self:
        """The model in the form that its file holds."""
        return self

    def save(self, path: str | os.PathLike[str], rows: bool = False) -> None:
        """Write the fitted model in a versioned format with no pickle. `dratio.load` reads it.

        The file has what predicts and what was concluded, and no row of the data, though a kernel
        method keeps its centres. `rows=True` adds each source row's weight and label, and the
        random rows of both samples that reports, plots and intervals need.
        """
        from dratio._write.model_format import file  # It imports every method.

        check_is_fitted(self)
        options.choice("rows", rows, True, False)
        model = (self if rows else self._without_rows())._as_stored()
        kinds: list[Kind] = []
        stored = Model(_describe(model, kinds), attributes_of(model), gathered(model._state))
        file.save(Path(path), stored, kinds, rows, self._inputs)


def without_rows(model: Any) -> Any:
    """A fitted model of dratio's as `save` keeps it. Anything else stays as it is."""
    if isinstance(model, FrozenEstimator):
        return FrozenEstimator(without_rows(model.estimator))
    is_fitted = isinstance(model, Stored) and hasattr(model, "notes_")
    return model._without_rows() if is_fitted else model


def attributes_of(model: Stored[Any], *without: str) -> dict[str, Any]:
    """A fit's public attributes, as `_store` takes them."""
    names = (name for name in model._attributes() if name not in (*_FROM_THE_ENCODING, *without))
    return {name.removesuffix("_"): getattr(model, name) for name in names}


def remember_inputs(model: Stored[Any], *inputs: object) -> None:
    """Record the files behind a fit's inputs: samples, loaded models, or local paths."""
    paths = [each for each in inputs if isinstance(each, str) and os.path.exists(each)]
    samples = (each for each in inputs if isinstance(each, Sample))
    paths += [file.path for sample in samples for file in sample.storage.locations if file.local]
    loaded = [each._file for each in inputs if isinstance(each, Stored) and each._file]
    model._inputs = tuple(dict.fromkeys([*map(fingerprint, paths), *loaded]))


def state_of(model: Stored[State]) -> State:
    """All that a fit keeps beside its public attributes. The model must still have its rows."""
    return model._fitted()


def encoding_of(model: Stored[Any]) -> Encoding:
    """How a fitted model reads its columns."""
    check_is_fitted(model)
    return cast(Encoding, model._state.encoding)


def options_of(model: BaseEstimator) -> dict[str, object]:
    """The settings that a checkpoint must agree with."""
    return {"the method": type(model).__name__, **model.get_params(deep=False)}


def resolved_settings(model: BaseEstimator) -> dict[str, str | float]:
    """The settings as a fit resolved them, in types that NetCDF and Zarr attributes can hold."""
    settings: dict[str, str | float] = {"estimator": type(model).__name__}
    for name, given in model.get_params(deep=False).items():
        value = getattr(model, f"{name}_", given)
        if name == "scale":
            value = None if given is None else getattr(model, "scaling_", "given")
        if isinstance(value, np.ndarray):
            value = f"{len(value)} values"
        is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
        settings[name] = np.asarray(value).item() if is_number else str(value)
    return settings


def _describe(value: Any, kinds: list[Kind]) -> Any:
    """A setting as plain data. The kinds of the estimators in it are added to `kinds`."""
    if isinstance(value, list | tuple):
        return [_describe(item, kinds) for item in value]
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # The seed that it gave is kept with the fit.
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    if isinstance(value, pd.DataFrame):
        return value
    if not hasattr(value, "fit"):
        return np.asarray(value) if hasattr(value, "__array__") and np.ndim(value) else value
    name = type(value).__name__
    if name not in registry.public_names() or _model_class(name) is not type(value):
        raise InputError(
            f"This model cannot be saved: it holds a {name}, and dratio's format has only numbers "
            "and text, so that loading runs no code. Keep to_xarray(), or use pickle."
        )
    kinds += value._kinds
    return Described(
        name, {k: _describe(v, kinds) for k, v in value.get_params(deep=False).items()}
    )


def _model_class(name: str) -> type[Stored[Any]]:
    cls = registry.resolve(registry.public_names()[name])
    if not (isinstance(cls, type) and issubclass(cls, Stored)):
        raise TypeError(f"{name} is not a dratio model")
    return cls


def _build(value: Any) -> Any:
    if isinstance(value, list):
        return [_build(item) for item in value]
    if not isinstance(value, Described):
        return value
    return _model_class(value.name)(**{k: _build(v) for k, v in value.settings.items()})


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code in the file is run."""
    from dratio._write.model_format import file  # It imports every method.

    with file.opened(Path(path), lambda name: _model_class(name)._kinds) as model:
        loaded = _build(migrated(model.estimator))._store(model.state, model.attributes)
    loaded._inputs, loaded._file = file.fitted_from(Path(path)), fingerprint(path)
    return loaded
