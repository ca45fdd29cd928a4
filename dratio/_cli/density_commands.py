"""`dratio kde` and `dratio compare`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dratio import Counts, SparseKDE, load, pairwise_kl, plot_mds
from dratio._api import options
from dratio._api.compare import ROWS, labelled
from dratio._api.divergences import between
from dratio._api.sparse_kde import check_settings
from dratio._api.stored import state_of
from dratio._cli.context import Context
from dratio._core.errors import InputError
from dratio._read.files.formats import format_of
from dratio._write import writers


class Kde:
    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        context.locate("data", args.data)
        self.as_table = format_of(args.output) is not None
        self.output: Any = context.destination(
            args.output, writers.TABLE_FORMATS if self.as_table else ()
        )
        suffix = Path(args.output).suffix
        if not self.as_table and suffix.lower() in (".json", ".xlsx", ".html", ".pkl"):
            raise InputError(f"A model is not a {suffix} file. End its name in .dratio.")
        if args.counts and args.weight:
            raise InputError(
                "A count already weights its row. Give only one of --counts and --weight."
            )
        self.model = SparseKDE(**context.settings())
        check_settings(self.model)
        self.target = context.read("data", args.data)

    def run(self) -> tuple[str, dict[str, Any]]:
        args = self.context.args
        self.context.say(f"Condensing {args.data} ...")
        data = Counts(self.target, args.counts) if args.counts else self.target
        model: Any = self.model.fit(data, sample_weight=args.weight)
        features = state_of(model).encoding.features()
        if self.as_table:
            table = pd.DataFrame(np.column_stack([model.centers_, model.weights_]))
            last = "kernel_weight" if "weight" in features else "weight"
            writers.write_table(self.output, table.set_axis([*features, last], axis=1))
        else:
            model.save(self.output)
        rows = state_of(model).data.moments.rows
        text = (
            f"{model.n_components_} kernels stand for {rows:,} rows. Against the full estimate, "
            f"the relative squared L2 error is {model.error_:.3g} and the KL divergence is "
            f"{model.kl_:.3g}."
        )
        bandwidth = np.asarray(model.bandwidth_).tolist()
        return text, {
            "rows": rows,
            "components": model.n_components_,
            "error": model.error_,
            "kl": model.kl_,
            "columns": features,
            "bandwidth": bandwidth,
            "notes": model.notes_,
        }


class Compare:
    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        context.locate("samples", *args.samples)
        self.files = context.inputs["samples"]
        self.output = context.destination(args.output, writers.TABLE_FORMATS)
        self.plot = context.destination(args.plot, endings=(".png", ".svg", ".pdf"))
        if len({(file.path, file.member) for file in self.files}) < max(len(self.files), 2):
            raise InputError("Comparing needs at least 2 files, each named once.")
        options.number("--arcsinh", args.arcsinh, None)
        self.template = SparseKDE(**context.settings())
        check_settings(self.template)
        self.saved = self.files[0].kind == "model"
        if any((file.kind == "model") != self.saved for file in self.files):
            raise InputError("Give either data files or models, and not both.")
        reading = [args.arcsinh, args.columns, args.exclude, args.categorical, args.missing]
        reading += args.numeric, args.recode, args.first_year
        if self.saved and (context.settings().keys() - {"random_state"} or any(reading)):
            raise InputError(
                "Saved models are already fitted. Leave out the options that choose columns and "
                "fit them."
            )
        has_kernels = self.saved or bool(context.settings().keys() - {"random_state"})
        self.method = args.method or ("kde" if has_kernels else "ratio")
        if has_kernels and self.method == "ratio":
            raise InputError(
                "Saved models, --components and --bandwidth go with --method kde. Leave out "
                "--method ratio."
            )

    def _matrix(self, labels: list[str]) -> xr.DataArray:
        arcsinh, seed = self.context.args.arcsinh, options.seed(self.template.random_state)
        if self.saved:
            models = [load(file.path) for file in self.files]
        else:
            samples = [self.context.read("sample", file.spec) for file in self.files]
            if self.method == "ratio":
                named = dict(zip(labels, samples, strict=True))
                return labelled(between(named, ROWS, seed, arcsinh), labels)
            models = self.template.fit_each(samples, arcsinh=arcsinh)
        return pairwise_kl(dict(zip(labels, models, strict=True)), random_state=seed)

    def run(self) -> tuple[str, dict[str, Any]]:
        self.context.say(f"Comparing {len(self.files)} samples ...")
        names = [":".join(filter(None, [file.name, file.member])) for file in self.files]
        labels = [Path(name).name for name in names]
        labels = labels if len(set(labels)) == len(labels) else names
        matrix = self._matrix(labels)
        if self.output:
            table = pd.DataFrame(matrix.values, pd.Index(labels, name="sample"), labels)
            writers.write_table(self.output, table.reset_index())
        if self.plot:
            writers.write_figure(self.plot, plot_mds(matrix))
        pairs = sorted(
            (matrix.values[i, j], labels[j], labels[i])
            for i in range(len(labels))
            for j in range(i)
        )
        ends = {"Closest": pairs[0], "Farthest": pairs[-1]}
        if len(pairs) == 1:
            ends = {"Between": pairs[0]}
        text = "\n".join(
            f"{word}: {a} and {b}, with a symmetric KL divergence of {value:.3g}."
            for word, (value, a, b) in ends.items()
        )
        return text, {
            "samples": labels,
            "method": self.method,
            "symmetric_kl": matrix.values.tolist(),
        }
