"""An array with a value for each row of a long sample, which stays beside the sample's chunks.

`RowValues` stands in for a NumPy array, so that a statistic is written once for short and long
samples. Arithmetic on it only builds an expression. A sum, or any other reduction, is a pass that
brings back just its result. `by_rows` and `reduced` do the same for any other function, and take
plain arrays too. What neither covers still works, by bringing all the values to this process.
"""

import contextlib
import contextvars
import dataclasses
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dratio._core.records import Array, is_record
from dratio._engine import checkpoint
from dratio._engine.blocks import Chunks, Loadable, Zipped
from dratio._engine.expressions import Call, Leaf, Program, compiled
from dratio._engine.kept import Kept
from dratio._engine.reduction import Reduction, given, join, tupled, unchanged
from dratio._engine.run import run
from dratio._engine.slices import Recut

Result = TypeVar("Result")

MOST_PLAIN_ROWS = 2**19
"""Up to this many rows, the values for each row are a plain array in this process."""
_FAN_IN = 64
"""The number of results that one task merges. It is large because the results are small."""
_WINDOW_CELLS = 2**21
"""The numbers that are fetched at once, unless one chunk has more."""
_LIMIT = contextvars.ContextVar[float | None]("dratio_plain_rows", default=None)


def is_long(rows: int) -> bool:
    """Whether a sample has so many rows that values for each of them stay beside its chunks."""
    return rows > (_LIMIT.get() or MOST_PLAIN_ROWS)


@contextlib.contextmanager
def plain_up_to(rows: float | None) -> Iterator[None]:
    """Set the most rows of a plain array, inside. Work that needs all rows at once gives `inf`."""
    token = _LIMIT.set(rows or _LIMIT.get())
    try:
        yield
    finally:
        _LIMIT.reset(token)


def _called(function: Callable[..., Result], names: Sequence[str], *values: object) -> Result:
    """Call a function, passing the last values as keyword arguments with these names."""
    first = len(values) - len(names)
    return function(*values[:first], **dict(zip(names, values[first:], strict=True)))


def _inside(value: object) -> Sequence[object]:
    """The items of a tuple, a list or a record, any of which may have a value for each row."""
    if isinstance(value, tuple | list):
        return value
    return _fields(value).values() if is_record(type(value)) else ()  # type: ignore[return-value]


def _fields(value: Any) -> dict[str, object]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _lazy_in(value: object) -> Iterator["RowValues"]:
    if isinstance(value, RowValues):
        yield value
    for each in _inside(value):
        yield from _lazy_in(each)


def is_lazy(value: object) -> bool:
    return next(_lazy_in(value), None) is not None


def _lifted(value: Any, sizes: Sequence[int]) -> tuple[object, object]:
    """Turn an argument into an expression over chunks of these sizes.

    Also give the argument as it would be with no rows.
    """
    if isinstance(value, np.ndarray) and value.shape[:1] == (sum(sizes),):
        return Leaf(chunks_of(value, sizes)), value[:0]
    if isinstance(value, RowValues):
        is_cut_alike = value.sizes == tuple(sizes)
        return value.expression if is_cut_alike else Leaf(chunks_of(value, sizes)), value.empty
    pairs = [_lifted(each, sizes) for each in _inside(value)]
    if not any(isinstance(expression, Leaf | Call) for expression, _ in pairs):
        return value, value
    is_sequence = isinstance(value, tuple | list)
    build = tupled if is_sequence else partial(_called, type(value), tuple(_fields(value)))
    expressions, empties = zip(*pairs, strict=True)
    return Call(build, expressions), build(*empties)


def by_rows(function: Callable[..., Any], *arguments: Any) -> Array:
    """A function that treats each row on its own, applied to arrays with a value for each row.

    The arrays may be inside tuples and records. Anything else is passed as it is. Give an array
    that only happens to be as long, such as a table to look codes up in, through `partial`.
    """
    if (first := next(_lazy_in(arguments), None)) is None:
        return cast(Array, function(*arguments))
    expressions, empties = zip(*(_lifted(each, first.sizes) for each in arguments), strict=True)
    with np.errstate(all="ignore"):
        empty = function(*empties)
    return cast(Array, RowValues(Call(function, expressions), first.sizes, empty))


def _on_chunk(program: Program, leaves: Any) -> object:
    size, *values = leaves
    return program(*values)[0] if size else None


def _listed(function: Callable[..., object], *arguments: object) -> list[object]:
    return [function(*arguments)]


def reduced(
    function: Callable[..., Result], merge: Callable[[Result, Result], Result], *arguments: Any
) -> Result:
    """A function of all the rows, merged from its results for the chunks. See `by_rows`."""
    if (first := next(_lazy_in(arguments), None)) is None:
        return function(*arguments)
    expressions, empties = zip(*(_lifted(each, first.sizes) for each in arguments), strict=True)
    if not len(first):
        return function(*empties)
    program, leaves = compiled([Call(function, expressions)])
    chunks = Zipped(tupled, [Chunks.of_values(first.sizes), *leaves])
    reduction: Any = Reduction("weights", given(program), _on_chunk, merge, unchanged, 0, _FAN_IN)
    return cast(Result, run(chunks, reduction, light=True))


def _added(a: Any, b: Any) -> Any:
    return tuple(map(_added, a, b)) if isinstance(a, tuple) else np.add(a, b)


def summed(function: Callable[..., Result], *arguments: Any) -> Result:
    """A function that is a sum over the rows, or a tuple of such sums. See `by_rows`."""
    found = reduced(function, _added, *arguments)
    return cast(Result, np.float64(found) if type(found) is float else found)


def _first_result(program: Program, *leaves: object) -> object:
    return program(*leaves)[0]


def chunks_of(values: "Array | RowValues", sizes: Sequence[int]) -> Loadable:
    """A value for each row, cut into chunks of these sizes."""
    if not isinstance(values, RowValues):
        return Chunks.of_values(np.split(values, list(accumulate(sizes))[:-1]))
    if sum(sizes) != len(values):
        raise ValueError(f"{len(values)} values do not match {sum(sizes)} rows.")
    program, leaves = compiled([values.expression])
    chunks = Zipped(partial(_first_result, program), leaves)
    return chunks if values.sizes == tuple(sizes) else Recut(chunks, values.sizes, sizes)


def counts_in(mask: Array, sizes: Sequence[int]) -> Sequence[int]:
    """How many rows are marked in each of some chunks with these sizes."""
    if not isinstance(mask, RowValues):
        return [int(piece.sum()) for piece in np.split(mask, list(accumulate(sizes))[:-1])]
    if mask.sizes != tuple(sizes):
        return RowValues(Leaf(chunks_of(mask, sizes)), sizes, mask.empty).counts
    return mask.counts


def _or_empty(empty: Array, chunk: Array | None) -> Array:
    return empty if chunk is None else chunk


def of_chunks(chunks: Loadable, sizes: Sequence[int], empty: Array) -> Array:
    """Make `RowValues` from chunks of these sizes.

    `empty` has the values' type and shape, with no rows, and replaces a chunk that is None.
    """
    expression = Call(partial(_or_empty, empty), (Leaf(chunks),))
    return cast(Array, RowValues(expression, tuple(sizes), empty))


def kept(values: Array, name: str = "weights") -> Array:
    """Compute the values once and store them. That pays if they are costly, or read from files."""
    if not isinstance(values, RowValues):
        return values
    chunks = Zipped(unchanged, [chunks_of(values, values.sizes)])
    return of_chunks(Kept(name, chunks), values.sizes, values.empty)


def _sizes_of(like: "Array | RowValues | Sequence[int]") -> Sequence[int]:
    if isinstance(like, RowValues):
        return like.sizes
    return [len(like)] if isinstance(like, np.ndarray) else like


def _is_plain(like: "Array | RowValues | Sequence[int]") -> bool:
    if isinstance(like, np.ndarray | RowValues):
        return isinstance(like, np.ndarray)
    return not is_long(sum(like))


def full(like: "Array | RowValues | Sequence[int]", value: Any) -> Array:
    """One value at every row, of an array or of chunks with these sizes."""
    sizes = _sizes_of(like)
    if _is_plain(like):
        return np.full(sum(sizes), value)
    chunks = Zipped(partial(np.full, fill_value=value), [Chunks.of_values(sizes)])
    found: Any = of_chunks(chunks, sizes, np.full(0, value))
    value = np.asarray(value)[()]
    rows = len(found)
    found.summary = Summary(
        rows * value.item(), value, value, rows * bool(value), rows * value**2.0
    )
    return cast(Array, found)


def numbers(like: "Array | RowValues | Sequence[int]") -> Array:
    """The number of each row, of an array or of chunks with these sizes."""
    sizes = _sizes_of(like)
    if _is_plain(like):
        return np.arange(sum(sizes))
    ends = [0, *accumulate(sizes)]
    chunks = Zipped(np.arange, [Chunks.of_values(ends[:-1]), Chunks.of_values(ends[1:])])
    return of_chunks(chunks, sizes, np.arange(0))


class Summary(NamedTuple):
    """Statistics of some values from one pass, which answer most questions about them."""

    total: Any
    least: Any
    largest: Any
    nonzero: Any
    squares: Any

    def times(self, factor: float) -> "Summary":
        scaled = (each * factor for each in self[:3])
        return Summary(*scaled, self.nonzero, self.squares * factor**2)  # type: ignore[call-arg]


def _summary(values: Array) -> tuple[Any, ...]:
    floats = values.ravel().astype(float, copy=False)
    return values.sum(), values.min(), values.max(), np.count_nonzero(values), floats @ floats


def _merged_summary(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    merges = np.add, np.minimum, np.maximum, np.add, np.add
    return tuple(merge(*pair) for merge, *pair in zip(merges, a, b, strict=True))


def _taken(wanted: Array, values: Array, own: Array) -> Array:
    start, stop = np.searchsorted(wanted, [own[0], own[-1] + 1])
    return values[wanted[start:stop] - own[0]]


def _boxed(_: None, chunk: Any) -> list[Array]:
    return [chunk]


def _count(mask: Array, own: Array) -> tuple[int, int]:
    return int(own[0]), int(np.count_nonzero(mask))


def _first_of(mask: Array, own: Array, rows: int) -> int:
    return int(own[mask.argmax()]) if mask.any() else rows


def _ufunc_where(ufunc: Any, out: Array, where: Array, *inputs: object) -> Array:
    return cast(Array, np.where(where, ufunc(*inputs), out))


class RowValues(NDArrayOperatorsMixin):
    """An immutable array with a value for each row, stored beside a sample's chunks.

    `a *= b` binds `a` to a new one. It is pickled as a plain array.
    """

    def __init__(self, expression: Leaf | Call, sizes: Sequence[int], empty: Array) -> None:
        self.expression, self.sizes, self.empty = expression, tuple(sizes), empty
        self._fetched = np.zeros(0, np.int64), empty
        self._whole: Array | None = None

    def __len__(self) -> int:
        return sum(self.sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.empty.shape[1:]

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def ndim(self) -> int:
        return self.empty.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.empty.dtype

    def each(self, function: Callable[..., Result], *others: Any) -> list[Result]:
        """A function's result for each chunk that has rows."""
        return cast(list[Result], reduced(partial(_listed, function), join, self, *others))

    def pieces(self) -> Iterator[Array]:
        """The chunks' values in turn, of which only a few are in this process at a time."""
        source = chunks_of(self, self.sizes)
        chunks, fetching = source.loaded(), Reduction("fetch", given(None), _boxed, join, unchanged)
        step = max(1, _WINDOW_CELLS * len(chunks) // max(self.size, 1))
        for start in range(0, len(chunks), step):
            window = Chunks(chunks.nodes[start : start + step], chunks.graph)
            with checkpoint.suspended():
                found = run(Zipped(unchanged, [window], is_local=source.in_memory), fetching, True)
            yield from found or ()

    def whole(self) -> Array:
        """All the values, in this process."""
        if self._whole is None:
            whole, start = np.empty(self.shape, self.dtype), 0
            for piece in self.pieces():
                whole[start : (start := start + len(piece))] = piece
            self._whole = whole
            self.expression = Leaf(chunks_of(whole, self.sizes))  # The workers can let go.
        return self._whole

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.whole(), dtype, copy=copy or None)

    def __reduce__(self) -> Any:
        return self.whole().__reduce__()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.whole())

    def __bool__(self) -> bool:
        raise ValueError("An array with a value for each row is neither true nor false.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.whole(), name)

    @cached_property
    def summary(self) -> Summary:
        return Summary(*(np.asarray(each)[()] for each in reduced(_summary, _merged_summary, self)))

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """How many values of each chunk are not 0."""
        found, starts = dict(self.each(_count, numbers(self))), accumulate(self.sizes, initial=0)
        return tuple(size and found[at] for size, at in zip(self.sizes, starts, strict=False))

    def sum(self, axis: int | None = None) -> Any:
        if axis is None:
            return self.summary.total if len(self) else self.empty.sum()
        return (summed if axis == 0 else by_rows)(partial(np.sum, axis=axis), self)

    def mean(self, axis: int | None = None) -> Any:
        return self.sum(axis) / (self.size if axis is None else self.shape[axis])

    def _extreme(self, function: Any, merge: Any, place: int, **options: Any) -> Any:
        if not options:
            return self.summary[place]
        called = partial(_called, function, tuple(options))
        if options.get("axis"):
            return by_rows(called, self, *options.values())
        return reduced(called, merge, self, *options.values())

    def min(self, **options: Any) -> Any:
        return self._extreme(np.min, np.minimum, 1, **options)

    def max(self, **options: Any) -> Any:
        return self._extreme(np.max, np.maximum, 2, **options)

    def any(self, axis: int | None = None) -> Any:
        if axis is None:
            return bool(len(self) and self.summary.nonzero)
        return self._extreme(np.any, np.logical_or, 0, axis=axis)

    def all(self, axis: int | None = None) -> Any:
        if axis is None:
            return not len(self) or bool(self.summary.nonzero == self.size)
        return self._extreme(np.all, np.logical_and, 0, axis=axis)

    def argmax(self) -> int:
        return reduced(_first_of, min, self == self.max(), numbers(self), len(self))

    def argmin(self) -> int:
        return reduced(_first_of, min, self == self.min(), numbers(self), len(self))

    def astype(self, dtype: Any, copy: bool = True) -> Array:
        return by_rows(np.asarray, self, np.dtype(dtype).str)

    def clip(self, low: Any = None, high: Any = None) -> Array:
        return by_rows(np.clip, self, low, high)

    def copy(self) -> "RowValues":
        return self

    def _at(self, rows: Array) -> Array:
        """Fetch the values at these rows, and cache them, since the checks ask for them often."""
        known, values = self._fetched
        if len(wanted := np.setdiff1d(rows, known)):
            more = self.each(partial(_taken, wanted), numbers(self))
            order = np.argsort(known := np.concatenate([known, wanted]))
            known, values = self._fetched = known[order], np.concatenate([values, *more])[order]
        return values[np.searchsorted(known, rows)]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, RowValues) and key.dtype == bool:
            chosen: Any = by_rows(operator.getitem, self, key)
            return RowValues(chosen.expression, counts_in(cast(Array, key), self.sizes), self.empty)
        if isinstance(key, tuple) and isinstance(key[0], slice) and key[0] == slice(None):
            return by_rows(operator.itemgetter(key), self)
        if self._whole is None and not isinstance(key, slice | tuple | RowValues):
            rows = np.asarray(key)
            return self._at(np.flatnonzero(rows) if rows.dtype == bool else rows % len(self))
        return self.whole()[key]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.nout > 1:
            return getattr(ufunc, method)(*gathered(inputs), **options)
        (out,) = options.pop("out", [None])
        if ufunc is np.matmul and inputs[0] is inputs[1] and self.ndim == 1 and len(self):
            return self.summary.squares
        if ufunc is np.matmul:
            is_sum = np.ndim(inputs[0]) == 1 and len(inputs[0]) == len(self)
            return (summed if is_sum else by_rows)(np.matmul, *inputs)
        if "where" in options:
            return by_rows(partial(_ufunc_where, ufunc), out, options["where"], *inputs)
        found: Any = by_rows(partial(ufunc, **options) if options else ufunc, *inputs)
        is_scaled = ufunc in (np.multiply, np.divide) and isinstance(inputs[1], float | int)
        if is_scaled and "summary" in vars(self) and 1e-100 < inputs[1] < 1e100:
            found.summary = self.summary.times(ufunc(1, inputs[1]))
        return found

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        if function in _BY_ROWS and (function is not np.where or len(args) == 3):
            return by_rows(partial(_called, function, tuple(options)), *args, *options.values())
        if (own := _OTHERS.get(function)) and _accepts(own, args, options):
            return own(*args, **options)
        if function.__name__ in ("sum", "mean", "min", "max", "any", "all") and not args[1:]:
            return getattr(self, function.__name__)(**options)
        return function(*gathered(args), **{k: gathered(v) for k, v in options.items()})


def _accepts(function: Callable[..., object], args: Any, options: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError:
        return False
    return True


class Later:
    """A per-row object other than an array, such as an index, that `gathered` makes on demand."""

    def __init__(self, make: Callable[[], object]) -> None:
        self.whole = cache(make)

    def __reduce__(self) -> Any:
        return unchanged, (self.whole(),)


def _is_gathered(value: object) -> bool:
    return not isinstance(value, RowValues | Later) and all(map(_is_gathered, _inside(value)))


def gathered(value: Any) -> Any:
    """The same value, with anything that stays on the workers brought to this process."""
    if _is_gathered(value):
        return value
    if isinstance(value, RowValues | Later):
        return value.whole()
    if isinstance(value, tuple | list):
        return type(value)(map(gathered, value))
    return type(value)(**{name: gathered(each) for name, each in _fields(value).items()})


def _padded_sum(a: Array, b: Array) -> Array:
    size = max(len(a), len(b))
    return np.pad(a, (0, size - len(a))) + np.pad(b, (0, size - len(b)))


def _bincount(x: Array, weights: Array | None = None, minlength: int = 0) -> Array:
    return reduced(np.bincount, _padded_sum, x, weights, minlength)


def _weighted_sums(values: Array, weights: Array) -> tuple[Any, Any]:
    return weights @ values, weights.sum()


def _average(a: Array, *, weights: Array) -> Any:
    return np.divide(*summed(_weighted_sums, a, weights))


def _allclose(a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    return bool(by_rows(np.isclose, a, b, rtol, atol).all())


_BY_ROWS = {
    *(np.where, np.clip, np.isclose, np.nan_to_num, np.round),
    *(np.column_stack, np.zeros_like, np.ones_like, np.full_like),
}
_OTHERS: dict[Any, Callable[..., Any]] = {
    np.isin: lambda a, table: by_rows(partial(np.isin, test_elements=table), a),
    np.searchsorted: lambda table, a, side="left": by_rows(
        partial(np.searchsorted, table, side=side), a
    ),
    np.ndim: lambda a: a.ndim,
    np.shape: lambda a: a.shape,
    np.ptp: lambda a: a.max() - a.min(),
    np.count_nonzero: lambda a: int(a.summary.nonzero) if len(a) else 0,
    np.flatnonzero: lambda a: gathered(numbers(a)[a != 0]),
    np.unique: lambda a: reduced(np.unique, np.union1d, a),
    np.bincount: _bincount,
    np.nanmin: lambda a: reduced(np.fmin.reduce, np.fmin, a),
    np.nanmax: lambda a: reduced(np.fmax.reduce, np.fmax, a),
    np.average: _average,
    np.allclose: _allclose,
}
