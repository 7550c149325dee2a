"""A workspace as one versioned HDF5 file: the state as JSON, and each costly result once, under its hash."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.progress import Progress, silent
from qpi_studio.io.files import AnyPath
from qpi_studio.pipeline.recipe import Recipe
from qpi_studio.pipeline.report import Report
from qpi_studio.pipeline.stage import Whole
from qpi_studio.workspace.state import Entry, Store, ViewSettings, Workspace

FORMAT_VERSION = 1
SUFFIX = ".qpis"


def save_workspace(workspace: Workspace, path: AnyPath, *, progress: Progress = silent) -> None:
    """Write the workspace. An older file of that name stays whole until the new one is."""
    from qpi_studio.io import hdf5  # h5py takes a while to import

    folder, store = Path(path).absolute().parent, workspace.store
    with hdf5.writing(path, "workspace", FORMAT_VERSION, suffixes=(SUFFIX,)) as file:
        results, entries = file.create_group("results"), []
        for number, entry in enumerate(workspace.entries):
            progress(number / len(workspace.entries), f"Saving {entry.name}")
            fingerprint, costly = _costly_results(store, entry)
            for key, result in costly.values():
                if key not in results:
                    hdf5.write_tree(results, key, result)
            entries.append(
                {
                    "paths": [_located(source, folder) for source in entry.paths],
                    "inputs": {name: _located(Path(source), folder) for name, source in entry.recipe.inputs.items()},
                    "fingerprint": fingerprint,
                    "recipe": entry.recipe.replace(inputs={}).record(),
                    "view": entry.view.model_dump(mode="json"),
                    "results": {place: key for place, (key, _) in costly.items()},
                }
            )
        file["state"] = json.dumps({"active": workspace.active, "entries": entries})


def open_workspace(path: AnyPath, *, progress: Progress = silent) -> tuple[Workspace, list[str]]:
    """The saved workspace, and a sentence for each source that is missing or has changed."""
    from qpi_studio.io import hdf5

    folder, store, entries = Path(path).absolute().parent, Store(), []
    types = hdf5.DATA_TYPES | _report_types(Report)
    with hdf5.reading(path, "workspace", FORMAT_VERSION) as file:
        state = json.loads(file["state"][()])
        for saved in state["entries"]:
            inputs = {name: str(_found(place, folder)) for name, place in saved["inputs"].items()}
            entry = Entry(
                tuple(_found(place, folder) for place in saved["paths"]),
                Recipe.from_record(saved["recipe"]).replace(inputs=inputs),
                ViewSettings(**saved["view"]),
            )
            costly = {
                place: (key, hdf5.read_tree(file["results"], key, types)) for place, key in saved["results"].items()
            }
            store.unclaimed[entry.id] = saved["fingerprint"], costly
            entries.append(entry)
        active = range(max(len(entries), 1))[state["active"]]
    notes = [note for entry in entries if (note := claim_results(store, entry, progress))]
    return Workspace(tuple(entries), active, store), notes


def claim_results(store: Store, entry: Entry, progress: Progress = silent) -> str:
    """Hand an entry's saved results to the cache if its source is the one they came from. Otherwise say why not."""
    if entry.id not in store.unclaimed:
        return ""
    try:
        found = store.measurement(entry.paths, progress).fingerprint
        stages = dict(_costly_stages(store, entry))
    except QpiStudioError as error:
        progress(1.0)  # passes a cancellation on
        return str(error)
    fingerprint, costly = store.unclaimed.pop(entry.id)
    if fingerprint not in ("", found):
        return f"{entry.name} has changed since the workspace was saved, so its results are computed anew."
    for place, (_, result) in costly.items():
        if place in stages:
            store.cache.put(stages[place].key, result, costly=True)
            stages[place].step.restore(stages[place].source, result[1])
    return ""


def _costly_stages(store: Store, entry: Entry) -> Iterator[tuple[str, Whole]]:
    """Costly stages by their place in the recipe, which outlives a release that adds a setting and so changes keys."""
    stage = store.analyse(Entry(entry.paths, entry.recipe.replace(steps=()))).last
    for index, step in enumerate(entry.recipe.steps):
        try:
            stage = stage.then(step)
        except QpiStudioError:
            continue
        roles = [role for role in ("current", "topography") if role in stage.measurement.roles]
        for role, channel in [("map", stage), *((role, stage.channel(role)) for role in roles)]:
            if isinstance(channel, Whole) and channel.step is step:
                yield f"{index} {role}", channel


def _costly_results(store: Store, entry: Entry) -> tuple[str, dict[str, Any]]:
    if entry.id in store.unclaimed:
        return store.unclaimed[entry.id]
    try:
        results = {place: (stage.key, store.cache.get(stage.key)) for place, stage in _costly_stages(store, entry)}
    except QpiStudioError:  # a source has gone; the recipe must be saved all the same
        return "", {}
    return store.measurement(entry.paths).fingerprint, {place: kept for place, kept in results.items() if kept[1]}


def _report_types(base: type[Report]) -> dict[str, type]:
    found: dict[str, type] = {base.__name__: base}
    for child in base.__subclasses__():
        found |= _report_types(child)
    return found


def _located(source: Path, folder: Path) -> list[str]:
    """Ways to a source: from the workspace's folder, which survives moving both, and from the root."""
    relative = [Path(os.path.relpath(source, folder)).as_posix()] if source.anchor == folder.anchor else []
    return [*relative, source.absolute().as_posix()]


def _found(ways: list[str], folder: Path) -> Path:
    tried = [*(Path(os.path.normpath(folder / way)) for way in ways), folder / Path(ways[-1]).name]
    return next((path for path in tried if path.exists()), Path(ways[-1]))
