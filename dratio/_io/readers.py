"""Any number of files of one kind, as one sample."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from dask.task_spec import DataNode, Task

from dratio._core.arrays import dense
from dratio._core.errors import InputError, warn
from dratio._data.columns import Finder, listed
from dratio._data.sample import Sample
from dratio._engine.blocks import Blocks, Chunks
from dratio._io import binary, delimited
from dratio._io.location import Location, reading

_READERS = {
    "parquet": binary.parquet,
    "npy": binary.npy,
    "npz": binary.npz,
    "zarr": binary.zarr_store,
    "netcdf": binary.netcdf,
    "fcs": binary.fcs,
}


def _read_one(file: Location, side: str, variable: str | None) -> Sample:
    with reading(file):
        sample = (
            delimited.read(file, side)
            if file.kind in ("csv", "tsv")
            else _READERS[file.kind](file, side, variable)
        )
    added = tuple(name for name, _ in file.partition if name not in (sample.names or ()))
    names, count = sample.names and sample.names + added, len(sample.blocks)
    return replace(
        sample,
        names=names,
        width=sample.width + len(added),
        files=[file.name] * count,
        hints=sample.hints or [()] * count,
    )


def _reorder(chunk: Any, order: list[int], names: tuple[str, ...]) -> Any:
    return (
        chunk.iloc[:, order].set_axis(list(names), axis=1)
        if isinstance(chunk, pd.DataFrame)
        else chunk[:, order]
    )


def _nodes_like(first: Sample, other: Sample, names: tuple[str, str]) -> Sequence[Any]:
    """The other file's chunks, with their columns in the first file's order."""
    nodes = other.blocks.chunks.nodes
    if other.table != first.table or (
        not (first.names and other.names) and other.width != first.width
    ):
        kinds = [
            f"{name} is {'a table' if s.table else 'an array'} of {s.width} columns"
            for name, s in zip(names, (first, other), strict=True)
        ]
        raise InputError(f"{kinds[0]}, but {kinds[1]}. Name only the files of one sample.")
    if not (first.names and other.names) or other.names == first.names:
        return nodes
    order = list(map(Finder(other.names, names[1]).require, first.names))
    if extra := [name for i, name in enumerate(other.names) if i not in order]:
        warn(f"Left out {listed(extra)} of {names[1]}, because {names[0]} has no such column.")
    return [
        Task(None, _reorder, node, DataNode(None, order), DataNode(None, first.names))
        for node in nodes
    ]


def read(files: Sequence[Location], side: str, variable: str | None = None) -> Sample:
    first, *others = parts = [_read_one(file, side, variable) for file in files]
    if not any(len(part.blocks) and part.blocks.rows != 0 for part in parts):
        raise InputError(f"There are no rows in {files[0].name}. Export it again.")
    if not others:
        return first
    nodes = [
        node
        for file, part in zip(files, parts, strict=True)
        for node in _nodes_like(first, part, (files[0].name, file.name))
    ]
    known = all(part.blocks.sizes is not None for part in parts)
    sizes = [size for part in parts for size in part.blocks.sizes or ()] if known else None
    blocks = Blocks(
        side, Chunks(nodes), sizes, chunk_bytes=max(part.blocks.chunk_bytes for part in parts)
    )
    return replace(
        first,
        blocks=blocks,
        index=None,
        files=[f for p in parts for f in p.files],
        hints=[h for p in parts for h in p.hints],
    )


def frames(sample: Sample) -> Iterator[pd.DataFrame]:
    """The chunks of a sample from `read`, one after another, in this process."""
    for node in sample.blocks.chunks.nodes:
        chunk = node({})
        yield (
            chunk
            if sample.table
            else pd.DataFrame(
                dense(chunk), columns=list(sample.names or map(str, range(sample.width)))
            )
        )
