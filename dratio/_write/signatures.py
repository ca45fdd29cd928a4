"""Telling dratio's own outputs from files that hold something of the user's.

A workbook or a store can hold many things, so dratio signs those that it writes. The signature
describes the contents, and no longer fits once anything has been added.
"""

import hashlib
import io
import json
import os
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from dratio._core import archive
from dratio._read.files.formats import optional

if TYPE_CHECKING:
    import xarray as xr

NAME = "dratio"
"""The name of the workbook's property, the store's attribute or the tree that is signed."""
UNSIGNED = "(unsigned)"
"""The value that a workbook's property has until `signed_workbook` sets it."""
TREE_TITLE = "Written by dratio"
_PROPERTIES = "docProps/custom.xml"


def _digest(book: zipfile.ZipFile) -> bytes:
    parts = [(part.filename, part.CRC) for part in book.infolist() if part.filename != _PROPERTIES]
    return hashlib.sha256(repr(sorted(parts)).encode()).hexdigest().encode()


def signed_workbook(unsigned: bytes) -> bytes:
    signed = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(unsigned)) as old,
        zipfile.ZipFile(signed, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            part = old.read(name)
            if name == _PROPERTIES:
                part = part.replace(UNSIGNED.encode(), _digest(old))
            new.writestr(name, part)
    return signed.getvalue()


def is_own_workbook(path: Path) -> bool:
    with zipfile.ZipFile(path) as book:
        return _digest(book) in book.read(_PROPERTIES)


def signed_dataset(dataset: "xr.Dataset") -> "xr.Dataset":
    return dataset.assign_attrs({NAME: json.dumps(sorted(map(str, dataset.variables)))})


def is_own_netcdf(path: Path) -> bool:
    with optional("h5netcdf", "netcdf").File(path, "r") as file:
        found = sorted([*file.variables, *file.groups])
        return list(file.attrs) == [NAME] and json.loads(file.attrs[NAME]) == found


def is_own_zarr(path: Path) -> bool:
    attributes = json.loads((path / "zarr.json").read_bytes())["attributes"]
    found = sorted(set(os.listdir(path)) - {"zarr.json", ".DS_Store"})
    return list(attributes) == [NAME] and json.loads(attributes[NAME]) == found


def is_own_tree(path: Path) -> bool:
    uproot = optional("uproot", "root")
    with path.open("rb") as stream, uproot.open(stream) as file:
        return file.keys() == [f"{NAME};1"] and getattr(file[NAME], "title", "") == TREE_TITLE


def is_page(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(14).lower() == b"<!doctype html"


def is_model(path: Path) -> bool:
    return archive.read_header(path)["format"] == "dratio-model"
