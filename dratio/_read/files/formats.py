"""Telling a file's format from its name."""

import importlib
from typing import Any

from dratio._core.errors import InputError

READABLE = "CSV, TSV, Parquet, Delta, Excel, Stata, SPSS, .npy, .npz, Zarr, NetCDF, FCS and ROOT"
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zip", ".zst")
_FORMATS = {
    "csv": (".csv", ".txt"),
    "tsv": (".tsv", ".tab"),
    "parquet": (".parquet", ".pq", ".parq"),
    "npy": (".npy",),
    "npz": (".npz",),
    "zarr": (".zarr",),
    "netcdf": (".nc", ".nc4", ".netcdf", ".cdf"),
    "fcs": (".fcs", ".lmd"),
    "root": (".root",),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "stata": (".dta",),
    "spss": (".sav", ".zsav"),
}
_KINDS = {ending: kind for kind, endings in _FORMATS.items() for ending in endings}


def _ending(name: str) -> str:
    return name[name.rfind(".") :].lower()


def compression_of(name: str) -> str | None:
    return ending if (ending := _ending(name)) in COMPRESSIONS else None


def format_of(name: str) -> str | None:
    """The format that a file's name implies, if any.

    Only text is read compressed, and a compressed file with no other ending is taken for CSV.
    """
    packed = compression_of(name)
    name = name.lower().rstrip("/").removesuffix(packed or "")
    kind = _KINDS.get(_ending(name))
    if not packed or kind in ("csv", "tsv"):
        return kind
    return None if kind else "csv"


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the package {module}. In dratio's folder, run: pip install '.[{extra}]'"
        ) from error
