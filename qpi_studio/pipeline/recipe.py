"""A recipe: the whole analysis as one immutable value."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import InstanceOf, model_validator

from qpi_studio.data.cube import Cube
from qpi_studio.data.errors import FileError, SettingsError
from qpi_studio.data.measurement import ROLES, Measurement
from qpi_studio.data.points import Points
from qpi_studio.data.progress import Progress, silent
from qpi_studio.io.files import write_text
from qpi_studio.io.load import load
from qpi_studio.io.toml import read_toml, write_toml
from qpi_studio.pipeline.analysis import Analysis
from qpi_studio.pipeline.cache import Cache
from qpi_studio.pipeline.cuts import Cut
from qpi_studio.pipeline.declared import Declared, choices
from qpi_studio.pipeline.exports import Export
from qpi_studio.pipeline.fit import Fit
from qpi_studio.pipeline.stage import Data, Run, Source
from qpi_studio.pipeline.step import Step

FORMAT_VERSION = 1
LISTS: dict[str, type[Declared]] = {"steps": Step, "cuts": Cut, "fits": Fit, "exports": Export}


class Recipe(Declared):
    """Steps, then cuts, fits and exports of their result.

    `inputs` names further files for steps that take several measurements.
    `conductance`, `current` and `topography` name channels where the guess will not do.
    """

    steps: tuple[InstanceOf[Step], ...] = ()
    cuts: tuple[InstanceOf[Cut], ...] = ()
    fits: tuple[InstanceOf[Fit], ...] = ()
    exports: tuple[InstanceOf[Export], ...] = ()
    inputs: dict[str, str] = {}  # noqa: RUF012  (pydantic copies defaults)
    conductance: str | None = None
    current: str | None = None
    topography: str | None = None

    def __init__(self, steps: Iterable[Step] = (), **parts: Any) -> None:
        super().__init__(steps=steps, **parts)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for kind, names in (("cuts", [cut.name for cut in self.cuts]), ("fits", [fit.name for fit in self.fits])):
            if twice := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"two {kind} are named {twice[0]!r}.")
        for index, fit in enumerate(self.fits):
            if later := set(fit.fit_names()) & {other.name for other in self.fits[index:]}:
                raise ValueError(f"{fit.name!r} builds on {later.pop()!r}, which must come before it.")
        return self

    def run(self, data: Data, *, progress: Progress = silent, inputs: Mapping[str, Data] | None = None) -> Cube:
        """The cube after the last step. A measurement starts from its conductance."""
        return self.analyse(data, progress=progress, inputs=inputs).result

    def analyse(
        self,
        data: Data,
        *,
        progress: Progress = silent,
        inputs: Mapping[str, Data] | None = None,
        cache: Cache | None = None,
        quick: bool = False,
    ) -> Analysis:
        """All results of the recipe, computed as they are asked for. `inputs` stand in for the named files."""
        if not isinstance(data, Measurement | Cube | Points):
            raise SettingsError("A recipe runs on what `load` or `Cube.from_array` returns.")
        given = {name: load(path) for name, path in self.inputs.items() if name not in (inputs or {})} | {
            **(inputs or {})
        }
        measurements = {name: Source(self.with_channels(other)).measurement for name, other in given.items()}
        return Analysis(self, data, Run(cache or Cache(), progress, measurements, quick))

    def with_channels(self, data: Data) -> Data:
        roles = {role: getattr(self, role) for role in ROLES}
        return data.with_roles(**roles) if isinstance(data, Measurement) else data

    def cut(self, name: str) -> Cut:
        """The cut of this name; the first one if the name is empty."""
        return self.cuts[0] if self.cuts and not name else _named(self.cuts, name, "cut")

    def fit(self, name: str) -> Fit:
        return _named(self.fits, name, "fit")

    def with_step(self, step: Step, *, earliest: int = 0) -> tuple[Self, int]:
        """The recipe with a step put where it usually goes, and that index. A transform replaces another."""
        if step.gives and (same := [i for i, other in enumerate(self.steps) if other.gives == step.gives]):
            return self.replace(steps=(*self.steps[: same[0]], step, *self.steps[same[0] + 1 :])), same[0]
        index = next(
            (i for i, other in enumerate(self.steps) if other.rank > step.rank and i >= earliest), len(self.steps)
        )
        return self.replace(steps=(*self.steps[:index], step, *self.steps[index:])), index

    def with_files(self, move: Callable[[Path], object]) -> Self:
        """The recipe with `move` applied to the path of each input, and of each file that a step names."""
        inputs = {name: str(move(Path(path))) for name, path in self.inputs.items()}
        return self.replace(inputs=inputs, steps=[step.with_files(move) for step in self.steps])

    def only_steps(self) -> Self:
        """The part that the cubes depend on: steps, inputs and channels."""
        return self.replace(cuts=(), fits=(), exports=())

    def free_name(self, stem: str) -> str:
        """A name like "Cut 2" that no cut or fit has yet."""
        taken = {item.name for item in self.cuts} | {item.name for item in self.fits}
        return next(name for number in range(1, len(taken) + 2) if (name := f"{stem} {number}") not in taken)

    def following_rename(self, part: str, old: str, new: str) -> Self:
        """The recipe in which whatever referred to a renamed cut or fit refers to its new name."""

        def renamed(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: renamed(one) for key, one in value.items()}
            return tuple(map(renamed, value)) if isinstance(value, tuple) else new if value == old else value

        def follow(item: Any, names: tuple[str, ...]) -> Any:
            fields = type(item).model_fields  # a choice, such as a preset, is no reference even if it is spelled alike
            references = {key: value for key, value in item if key != "name" and not choices(fields[key].annotation)}
            return item.replace(**renamed(references)) if old in names else item

        fits = [follow(fit, fit.cut_names() if part == "cuts" else fit.fit_names()) for fit in self.fits]
        exports = [follow(item, (getattr(item, "cut", ""),) if part == "cuts" else ()) for item in self.exports]
        return self.replace(fits=fits, exports=exports)

    def record(self) -> dict[str, Any]:
        plain = self.model_dump(exclude=set(LISTS), exclude_defaults=True)
        lists = {name: [item.record() for item in getattr(self, name)] for name in LISTS if getattr(self, name)}
        return {"format": FORMAT_VERSION, **plain, **lists}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        parts = {name.lower(): value for name, value in record.items()}
        version = parts.pop("format", FORMAT_VERSION)
        if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
            raise SettingsError(f"The recipe has format {version}, and this release reads up to {FORMAT_VERSION}.")
        for name, base in LISTS.items():
            items = parts.get(name, [])
            if not isinstance(items, list | tuple) or not all(isinstance(item, Mapping) for item in items):
                raise SettingsError(f"Write each of the {name} as a table headed [[{name}]].")
            parts[name] = [base.from_record(item) for item in items]
        return cls(**parts)

    def to_toml(self) -> str:
        return write_toml(self.record())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the recipe as TOML."""
        write_text(path, self.to_toml(), suffixes=(".toml",))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a TOML recipe. Its inputs and other files are looked for from the recipe's own folder."""
        try:
            recipe = cls.from_record(read_toml(path))
        except SettingsError as error:
            raise FileError(path, str(error)) from None
        return recipe.with_files(lambda file: Path(path).parent / file)


def _named(items: Iterable[Any], name: str, kind: str) -> Any:
    by_name = {item.name: item for item in items}
    if name not in by_name:
        raise SettingsError(f"The recipe has no {kind} named {name!r}. It has: {', '.join(by_name) or 'none'}.")
    return by_name[name]
