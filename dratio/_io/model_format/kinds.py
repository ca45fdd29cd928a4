"""The terms in which the schema is stated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dratio._core.records import record


@dataclass(frozen=True)
class Kind:
    """One kind of stored object. Its name and its fields' names are part of the format."""

    name: str
    cls: type
    fields: tuple[str, ...]
    split: Callable[[Any], tuple[object, ...]] | None = None
    """Gives the fields' values, if they are not the attributes of those names."""
    build: Callable[..., object] | None = None
    """Takes the fields by name, if the class itself does not."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The attribute of each field whose name in the code is not its name in the format."""

    def fields_of(self, value: object) -> dict[str, object]:
        own = (getattr(value, self.renamed.get(name, name)) for name in self.fields)
        values = self.split(value) if self.split else own
        return dict(zip(self.fields, values, strict=True))

    def made_from(self, fields: Mapping[str, object]) -> object:
        if unknown := fields.keys() - set(self.fields):
            raise ValueError(f"a {self.name} has no field {min(unknown)!r}")
        return (self.build or self.cls)(**{self.renamed.get(k, k): v for k, v in fields.items()})


@record
class Described:
    """An estimator's public name and its settings."""

    name: str
    settings: dict[str, Any]


@record
class Model:
    estimator: Described
    attributes: dict[str, object]
    """The public ones, without their trailing underscore."""
    state: object
