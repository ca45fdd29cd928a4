"""The building blocks of the model file's schema."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dratio._core.records import record
from dratio._write.model_format import validation


@dataclass(frozen=True)
class Kind:
    """One kind of stored object. Its name and its fields' names are part of the format."""

    name: str
    cls: type
    fields: tuple[str, ...]
    split: Callable[[Any], tuple[object, ...]] | None = None
    """A function that gives the fields' values, if they are not the attributes of those names."""
    build: Callable[..., object] | None = None
    """A function that builds the object from its fields by name, if the class itself does not."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The attribute of each field whose name in the code is not its name in the format."""
    rules: str = ""
    """The shapes and ranges of the stored fields, such as "terms[n]; shares[n] >= 0; cap > 0 inf".

    An axis is a letter, which has one size throughout, or another field's attribute, such as
    `basis.size`. A field with a rule holds finite numbers, unless the rule says `inf` or `nan`;
    `int` and `bool` ask for those. Types need no rule: the class's annotations give them.
    """
    holds: Callable[[Any], bool] | None = None
    """A test of anything else that must be true of the object."""

    def fields_of(self, value: object) -> dict[str, object]:
        own = (getattr(value, self.renamed.get(name, name)) for name in self.fields)
        values = self.split(value) if self.split else own
        return dict(zip(self.fields, values, strict=True))

    def made_from(self, fields: Mapping[str, object]) -> object:
        if unknown := fields.keys() - set(self.fields):
            raise ValueError(f"a {self.name} has no field {min(unknown)!r}")
        validation.check_rules(self.name, fields, self.rules)
        made = (self.build or self.cls)(**{self.renamed.get(k, k): v for k, v in fields.items()})
        validation.check_types(self.name, made)
        if self.holds and not self.holds(made):
            raise ValueError(f"the fields of a {self.name} do not agree")
        return made


@record
class Described:
    """An estimator's public name and its settings."""

    name: str
    settings: dict[str, Any]


@record
class Model:
    estimator: Described
    attributes: dict[str, object]
    """The model's public attributes, without their trailing underscore."""
    state: object
