"""A command's options, derived from the settings of a step, a plan or any other declared value."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from qpi_studio.pipeline.declared import Declared, choices, detail

Command = Callable[..., None]


def with_settings(model: type[Declared], *, show_defaults: bool = True) -> Callable[[Command], Command]:
    """Replace a command's `**options` by one option for each setting. Read them with `given_settings`."""

    def decorate(command: Command) -> Command:
        written = list(inspect.signature(command).parameters.values())[:-1]
        derived = [
            _option(name, field, show_defaults) for name, field in model.model_fields.items() if name != "enabled"
        ]
        command.__signature__ = inspect.Signature(written + derived)  # type: ignore[attr-defined]
        return command

    return decorate


def given_settings(model: type[Declared], options: Mapping[str, str | bool | None]) -> dict[str, Any]:
    """The options that were typed. The model turns text into numbers, so that its messages are the same everywhere."""
    fields = model.model_fields
    return {name: _parsed(fields[name], given) for name, given in options.items() if given is not None}


def _parsed(field: FieldInfo, given: str | bool) -> Any:
    if isinstance(given, bool):
        return given
    if given.lower() == "none":
        return None
    if _depth(field.annotation) == 2:
        return [group.split(",") for group in given.split(";")]
    return given.split(",") if _depth(field.annotation) else given


def _depth(annotation: Any) -> int:
    """How deeply tuples are nested in a type."""
    return (get_origin(annotation) is tuple) + max(map(_depth, get_args(annotation)), default=0)


def _option(name: str, field: FieldInfo, show_default: bool) -> inspect.Parameter:
    metavar = "|".join(choices(field.annotation)) or detail(field, "unit") or "NUMBER"
    metavar += ("", ",...", ",...;...")[_depth(field.annotation)]
    metavar += "|none" if type(None) in get_args(field.annotation) else ""
    default = ",".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    tip = f"{field.title}. {field.description}" + (
        "" if default is None or not show_default else f" Default: {default}."
    )
    option = typer.Option(None, metavar=None if field.annotation is bool else metavar, help=tip)
    kind = bool if field.annotation is bool else str
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind | None)
