"""What a fit would see of some tables, without the cost of fitting."""

import os

import numpy as np
import pandas as pd

import dratio
from dratio._data import encoder
from dratio._read.sample import open_sample, with_weights

QUICK = ["--method", "kmm", "--bandwidth", "median", "--alpha", "0.01", "--scale", "std"]


def opened(data, side="source", weights=None):
    if isinstance(data, str | os.PathLike):
        data = dratio.read(data)
    return with_weights(open_sample(data, side), weights)


def learned(source, *others):
    return encoder.learn([opened(source), *(opened(other, "target") for other in others)])


def as_frame(dataset):
    """Levels by name. A gap is NaN, and a level that the fit did not meet "?"."""
    encoding = dataset.encoding
    frame = pd.DataFrame(dataset.collect().rows, columns=encoding.column_names())
    for name, levels in zip(frame, encoding.column_levels(), strict=True):
        if levels:
            frame[name] = frame[name].map({-1: "?", **dict(enumerate(levels))})
    return frame


def seen(data):
    return as_frame(learned(data)[0])


def predicted(encoding, data):
    return as_frame(encoder.apply(encoding, opened(data, "input")))


def csv(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def days(seconds):
    return [str(day) for day in np.asarray(seconds).astype("datetime64[s]").astype("datetime64[D]")]
