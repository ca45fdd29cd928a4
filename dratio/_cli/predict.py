"""`dratio predict`."""

from typing import Any

import numpy as np

from dratio import SparseKDE, load
from dratio._api.rowwise import Streamed
from dratio._api.stored import encoding_of
from dratio._cli.context import Context
from dratio._core.errors import InputError, warn
from dratio._read.columns.table import as_in_fit
from dratio._read.files import listing
from dratio._read.files.formats import format_of
from dratio._write import writers


class Predict:
    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        self.model = load(args.model)
        context.inputs["model"] = listing.find(args.model, "model")
        context.locate("input", args.data)
        self.variations = getattr(self.model, "n_variations", 0)
        formats = writers.TABLE_FORMATS + writers.ARRAY_FORMATS
        self.output: Any = context.destination(args.output, formats)
        if self.variations and format_of(args.output) in writers.ARRAY_FORMATS:
            warn(f"{args.output} holds only the ratio. For the variations too, write a table.")
            self.variations = 0
        columns = encoding_of(self.model).columns
        self.data = as_in_fit(columns, context.read("input", args.data))
        self.name = "log_density" if isinstance(self.model, SparseKDE) else "ratio"
        context.check_rows(self.output, self.data, self.name, self.variations)

    def run(self) -> tuple[str, dict[str, Any]]:
        self.context.say(f"Evaluating {self.context.args.data} ...")
        name = self.name
        data = Streamed(self.data)
        values = (self.model.predict if name == "ratio" else self.model.score_samples)(data)
        if not len(values):
            raise InputError(f"There are no rows in {self.context.args.data}. Export it again.")
        if np.isnan(values).all():
            raise InputError(f"No row of {self.context.args.data} is in a group that has a model.")
        more = {"variation_": self.model.predict_variations(data)} if self.variations else {}
        self.context.write_rows(self.output, self.data, values, name, {}, more)
        known = values[~np.isnan(values)]
        low, mean, high = float(known.min()), float(known.mean()), float(known.max())
        text = (
            f"The {name.replace('_', ' ')} at {len(values):,} rows is {mean:.3g} on average, "
            f"from {low:.3g} to {high:.3g}."
        )
        return text, {"column": name, "rows": len(values), "mean": mean, "min": low, "max": high}
