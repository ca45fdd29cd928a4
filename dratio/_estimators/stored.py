"""Keeping a fit on an estimator, saving it, and loading it again."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import dratio
from dratio._core.errors import InputError
from dratio._data.encoding import Encoding
from dratio._io import model_file
from dratio._io.model_file import Described, Table


class Stored(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _keep(self, encoding: Encoding, public: dict[str, Any], **private: Any) -> None:
        """Replace any earlier fit. Each entry of `public` becomes an attribute ending in `_`."""
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self._fit = {"encoding": encoding, "public": tuple(public), **private}
        self.n_features_in_ = len(encoding.names) if encoding.names else encoding.width
        if encoding.names:
            self.feature_names_in_ = np.array(encoding.names, object)
        for name, value in public.items():
            setattr(self, f"{name}_", value)

    def _kept(self, name: str) -> Any:
        check_is_fitted(self)
        return self._fit[name]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model in a versioned format with no pickle. `dratio.load` reads it."""
        public = {name: getattr(self, f"{name}_") for name in self._kept("public")}
        private = {name: value for name, value in self._fit.items() if name != "public"}
        model_file.save(Path(path), _describe(self), public, private)


def _describe(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # The seed that it gave is kept with the fit.
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    if isinstance(value, pd.DataFrame):
        return Table({str(name): np.asarray(value[name]) for name in value})
    if not hasattr(value, "fit"):
        return np.asarray(value) if hasattr(value, "__array__") and np.ndim(value) else value
    name = type(value).__name__
    if getattr(dratio, name, None) is not type(value):
        raise InputError(
            f"This model cannot be saved: it holds a {name}, and dratio's format has only numbers "
            "and text, so that loading runs no code. Keep to_xarray(), or use pickle."
        )
    return Described(name, {k: _describe(v) for k, v in value.get_params(deep=False).items()})


def _build(value: Any) -> Any:
    if isinstance(value, list):
        return [_build(item) for item in value]
    if isinstance(value, Table):
        return pd.DataFrame(value.columns)
    if not isinstance(value, Described):
        return value
    kind = getattr(dratio, value.name, None) if value.name in dratio.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, Stored)):
        raise TypeError(f"{value.name} is not a dratio model")
    return kind(**{name: _build(setting) for name, setting in value.settings.items()})


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code in the file is run."""
    with model_file.opened(Path(path)) as (described, public, private):
        model = _build(described)
        model._keep(private.pop("encoding"), public, **private)
    return model
