"""Walking through folders. One that cannot be listed is an error, and never an empty one.

fsspec's own `find` and `glob` skip what they cannot list, and do not follow links.
"""

import html
import os
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial, reduce
from typing import Any, TypeAlias
from urllib.parse import unquote, urljoin

from dratio._core.errors import InputError, note, warn
from dratio._read.files import lakes
from dratio._read.files.failures import fetched, is_refusal
from dratio._read.files.formats import format_of
from dratio._read.files.location import is_http, is_local
from dratio._read.names import listed

ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
_LINK = re.compile(r"""(?i)<a\s[^>]*?href=["']([^"'?#]+)["']""")

Entries: TypeAlias = dict[str, dict[str, Any]]
"""The file system's details, by path."""
_Patterns: TypeAlias = set[tuple[str, ...]]
"""The parts of a glob that remain to be matched at some path.

An empty one matches everything below.
"""


def _on_page(fs: Any, folder: str) -> Entries:
    page = fs.cat_file(f"{folder}/").decode(errors="replace")
    if any(
        f"<{tag}" in page.lower() and f"</{tag}>" not in page.lower() for tag in ("html", "pre")
    ):
        raise ConnectionError("its listing is cut off")
    links = (urljoin(f"{folder}/", html.unescape(link)) for link in _LINK.findall(page))
    return {
        link.rstrip("/"): {"type": "directory" if link[-1] == "/" else "file"} for link in links
    }


def _listing(fs: Any, folder: str) -> Entries:
    if is_http(fs):
        return _on_page(fs, folder)
    if is_local(fs):  # A broken link counts as a folder, which then cannot be listed.
        return {
            f"{folder}/{entry.name}": {"type": "file" if entry.is_file() else "directory"}
            for entry in os.scandir(f"{folder}/")
            if entry.is_file() or entry.is_dir() or entry.is_symlink()
        }
    # An object store may mark a folder by an empty file of its name, or with $folder$ added.
    infos = sorted(fs.ls(folder, detail=True), key=lambda info: info["type"] == "directory")
    return {info["name"].rstrip("/"): info for info in infos if "$folder$" not in info["name"]}


def children(fs: Any, folder: str) -> Entries:
    entries = fetched(folder, partial(_listing, fs, folder))
    return {path: info for path, info in entries.items() if path.startswith(f"{folder}/")}


def decoded(fs: Any, path: str) -> str:
    return unquote(path) if is_http(fs) else path


def partition_of(path: str) -> dict[str, str | None]:
    return {
        unquote(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") or None
        for key, value in re.findall(r"/([^/=]+)=([^/]*)(?=/)", path)
    }


def _after(patterns: _Patterns, name: str) -> _Patterns:
    left: _Patterns = set()
    for parts in patterns:
        if parts[:1] == ("**",):
            left |= {parts} | _after({parts[1:]}, name)
        elif not parts or parts[0] == name or fnmatchcase(name, parts[0]):
            left.add(parts[1:])
    return left


class _Walk:
    def __init__(self, fs: Any, pattern: str) -> None:
        self.fs, self.has_ending = fs, bool(format_of(pattern))
        self.hidden: list[str] = []

    def _is_hidden(self, name: str, is_folder: bool) -> bool:
        """Whether a name is like _SUCCESS, _temporary or a lock file.

        A glob *.csv does take _old.csv.
        """
        is_asked = self.has_ending and name.startswith("_") and not is_folder and format_of(name)
        return name.startswith((".", "_", "~$")) and "=" not in name and not is_asked

    def files(
        self, folder: str, entries: Entries, patterns: _Patterns, above: frozenset[str]
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        fs = self.fs
        if any(f"{folder}/{mark}" in entries for mark in ZARR_MARKS):
            if () in _after(patterns, ""):
                yield folder, {"type": "zarr"}
            return
        logged = lakes.committed(fs, folder, entries, partial(children, fs))
        for path, info in (entries if logged is None else logged).items():
            is_inside = path.startswith(f"{folder}/")
            below = path[len(folder) + 1 :] if is_inside else lakes.last_parts(path)
            names = decoded(fs, below).split("/")
            left, is_folder = reduce(_after, names, patterns), info["type"] == "directory"
            if not (left if is_folder else () in left):
                continue
            if logged is None and self._is_hidden(names[-1], is_folder):
                if is_folder or format_of(path):
                    self.hidden.append(names[-1])
            elif not is_folder:
                yield path, info
            elif (real := os.path.realpath(path) if is_local(fs) else path) not in above:
                yield from self.files(path, children(fs, path), left, above | {real})


def _table_above(fs: Any, root: str) -> str:
    """The folder at which a table with a log starts, if the root is only a part of it."""
    top = root
    while "=" in (name := decoded(fs, posixpath.basename(top))) or name == "data":
        top = posixpath.dirname(top)
    try:
        return top if top != root and lakes.may_have_log(children(fs, top)) else root
    except FileNotFoundError:
        pass
    except InputError as error:
        if not is_refusal(error):
            raise
        warn(
            f"There is no permission to list {top}, so every file in {root} is read. "
            "If that is part of a Delta table or the like, it also holds deleted rows."
        )
    return root


def walk(fs: Any, root: str, pattern: str, spec: str) -> Entries:
    """The files under the root that match the pattern, or lie in a folder that does."""
    top, walker = _table_above(fs, root), _Walk(fs, pattern)
    parts = tuple(filter(None, decoded(fs, f"{root[len(top) :]}/{pattern}").split("/")))
    try:
        entries = children(fs, top)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    found = dict(walker.files(top, entries, {parts}, frozenset([os.path.realpath(top)])))
    if walker.hidden:
        note(f"Skipped the hidden {listed(sorted(set(walker.hidden)), 3)} in {spec}.")
    return found
