"""Settings declared once, from which forms, recipe files, scripts and the reference page derive."""

import difflib
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.fields import FieldInfo

from qpi_studio.data.errors import SettingsError


def setting(
    default: Any,
    title: str,
    tip: str,
    *,
    unit: str = "",
    advanced: bool = False,
    empty: str = "automatic",
    **limits: Any,
) -> Any:
    """Declare one setting. `limits` are pydantic's, such as `gt=0`; a default of `...` makes it required.

    TOML has no None, so a setting that can be None (estimated, or off) must default to it.
    `empty` is the word that the form shows for None.
    """
    return Field(
        default,
        title=title,
        description=tip,
        json_schema_extra={"unit": unit, "advanced": advanced, "empty": empty},
        **limits,
    )


def detail(field: FieldInfo, name: Literal["unit", "advanced", "empty"]) -> Any:
    return field.json_schema_extra.get(name) if isinstance(field.json_schema_extra, dict) else None


def choices(annotation: Any) -> tuple[Any, ...]:
    """The values of a `Literal`, optional or not."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    if type(None) in get_args(annotation):
        return choices(get_args(annotation)[0])
    return ()


class Declared(BaseModel):
    """An immutable, validated group of settings. Its class name is its `type` in files."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    title: ClassVar[str] = ""  # shown to users; a class without one is only a base for others

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise SettingsError(f"{type(self).__name__}: {self._explain(error)}") from None

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        first = error.errors()[0]
        where = ".".join(str(item) for item in first["loc"] if isinstance(item, str))
        if first["type"] == "extra_forbidden":
            return f"there is no setting {where!r}. The settings are {', '.join(cls.model_fields)}."
        if first["type"] == "value_error":
            return first["msg"].removeprefix("Value error, ")
        if first["type"] == "missing":
            return f"{where}: {'too few values' if isinstance(first['loc'][-1], int) else 'it needs a value'}."
        wanted = first["msg"].split(", unable to parse")[0]
        return f"{where}: {wanted[0].lower()}{wanted[1:]}, not {first['input']!r:.60}."

    @model_validator(mode="before")
    @classmethod
    def _ignore_letter_case(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        settings = {str(name).lower(): value for name, value in given.items()}
        for name, value in settings.items():
            if isinstance(value, str) and name in cls.model_fields:
                spellings = {str(choice).lower(): choice for choice in choices(cls.model_fields[name].annotation)}
                settings[name] = spellings.get(value.strip().lower(), value)
        return settings

    @classmethod
    def kinds(cls) -> dict[str, type[Self]]:
        """This class and all below it that users can choose, by name."""
        found = {cls.__name__: cls} if cls.title else {}
        for child in cls.__subclasses__():
            found |= child.kinds()
        return found

    @classmethod
    def explanation(cls) -> str:
        return inspect.cleandoc(cls.__doc__ or "")

    @classmethod
    def kind_named(cls, wanted: str) -> type[Self]:
        for name, kind in cls.kinds().items():
            if name.lower() == wanted.strip().lower():
                return kind
        near = difflib.get_close_matches(wanted.strip().capitalize(), cls.kinds(), n=1, cutoff=0.7)
        hint = f"Did you mean {near[0]}?" if near else f"Choose from {', '.join(sorted(cls.kinds()))}."
        raise SettingsError(f"There is no type {wanted!r}. {hint}")

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        settings = {str(name).lower(): value for name, value in record.items()}
        return cls.kind_named(str(settings.pop("type", "")))(**settings)

    def record(self) -> dict[str, Any]:
        """Plain values for a file. Defaults are written too, so that a later release replays the same."""
        return {"type": type(self).__name__, **self.model_dump(mode="json", exclude_none=True)}

    def replace(self, **changes: Any) -> Self:
        """A changed copy, validated anew (`model_copy` would skip that)."""
        return type(self)(**{**dict(self), **changes})

    def applies(self, name: str) -> bool:
        """Whether a setting matters given the others. The form hides one that does not."""
        return True

    def changed(self) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        return {name: value for name, value in self if value != type(self).model_fields[name].default}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.changed().items())})"

    __str__ = __repr__
