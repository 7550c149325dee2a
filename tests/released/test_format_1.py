"""Files that the first release wrote must open whole for ever. Never edit them or write them anew.

`every-setting.toml` gives each setting of each step, cut, fit and export a value, and `every-choice.toml` names the
other choices. `expected.npz` holds the numbers that the release had in memory when it wrote the rest.
"""

import hashlib
import json
import shutil
import tomllib
from pathlib import Path

import h5py
import numpy as np
import pytest

import qpi_studio as qs
from qpi_studio.pipeline.recipe import LISTS

GRID_SHA256 = "5fd67e50a2e3a4f18e2d2be71f52f3b57c0c6dec2aed391319003eeda11e4a25"  # as the release wrote it


@pytest.fixture
def folder(tmp_path):
    """A copy, since opening a workspace can unpack files beside it. The simulated grid is unpacked from one."""
    source, copy = (
        shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / name) for name in ("source", "copy")
    )
    raw = qs.open_workspace(source / "embedded.qpis")[0].entries[0].paths[0].read_bytes()
    assert hashlib.sha256(raw).hexdigest() == GRID_SHA256
    (copy / "map.3ds").write_bytes(raw)
    return copy


@pytest.fixture
def expected(folder):
    with np.load(folder / "expected.npz") as archive:
        return dict(archive)


def assert_close(values, expected):
    np.testing.assert_allclose(values, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


def within(record, saved):
    """The part of a record that an older one has too. Later releases may add settings."""
    if isinstance(saved, dict):
        return {name: within(record[name], value) for name, value in saved.items()}
    return record


@pytest.mark.parametrize("name", ["every-setting.toml", "every-choice.toml"])
def test_a_recipe_keeps_every_setting(folder, name):
    saved = tomllib.loads((folder / name).read_text(encoding="utf-8"))
    record = qs.Recipe.load(folder / name).with_files(lambda path: path.name).record()
    for part in LISTS:
        for item, saved_item in zip(record[part], saved.pop(part), strict=True):
            assert within(item, saved_item) == saved_item
    del saved["format"]
    assert within(record, saved) == saved


def test_a_cube_opens_and_its_recipe_gives_it_again(folder, expected):
    measurement = qs.load(folder / "cube.h5")
    cube = measurement.conductance
    np.testing.assert_array_equal(cube.values, expected["cube"])
    assert (cube.space, cube.axis_unit, cube.energy_unit) == ("q", "rad/nm", "V")
    assert cube.energy == pytest.approx([0, 0.04, 0.08])
    assert cube.pixel[1] == pytest.approx(2 * np.pi / 12)
    kinds = ["Level", "Crop", "Normalize", "Fourier", "SuppressCore", "Symmetrize"]
    assert [step["type"] for step in cube.steps] == kinds
    recipe = qs.Recipe.from_record(tomllib.loads(measurement.header["Recipe"]))
    assert_close(recipe.run(qs.load(folder / "map.3ds")).values, expected["cube"])


@pytest.mark.parametrize("name", ["linked.qpis", "embedded.qpis"])
def test_a_workspace_opens_with_its_recipes_views_and_results(folder, expected, name):
    raw = (folder / "map.3ds").read_bytes()
    if name == "embedded.qpis":
        (folder / "map.3ds").unlink()
    workspace, notes = qs.open_workspace(folder / name)
    assert not notes and workspace.active == 1
    trained, applied = workspace.entries
    assert trained.paths[0].read_bytes() == Path(applied.recipe.inputs["other"]).read_bytes() == raw
    assert trained.recipe.steps[1] == qs.Reconstruct(method="lasso", folds=3)
    assert (trained.recipe.cut("Cut 1").end, len(trained.recipe.fits), len(trained.recipe.exports)) == ((5, 0), 1, 1)
    assert Path(applied.recipe.steps[1].weights).name == "net.qpinet"
    view = trained.view
    assert (view.energy, view.position_nm, view.split, view.ranges) == (0.04, (1, 2), True, {"q": ((0, 1), (2, 3))})
    assert view.contrasts == {"q": qs.Contrast(colormap="magma", scale="log", limits=(1, 2))}

    kept = [workspace.store.analyse(entry, quick=True) for entry in workspace.entries]  # refuses costly work
    for index, analysis in enumerate(kept):
        np.testing.assert_array_equal(analysis.q.values, expected[f"entry{index}"])
    (_, reconstruction), _, (_, training) = kept[0].reports[1:]
    assert reconstruction.points == 403 and reconstruction.enough.all()
    assert np.mean(reconstruction.error) == pytest.approx(0.422, abs=0.001)
    assert training.losses.shape == (2, 2) and "Noise2Self, epoch 2 of 2" in training.summary()
    assert training.weights().parameters.size and "Raw" in training.tables()["Held-out score"]["Method"]


def test_a_saved_network_gives_what_it_gave(folder, expected):
    step = qs.Denoise(weights=str(folder / "net.qpinet"), keep_peaks=False, compare="none")
    assert_close(qs.Recipe([qs.Fourier(), step]).run(qs.load(folder / "map.3ds")).values, expected["entry1"])


def test_a_ground_truth_repeats_its_simulation(folder, expected):
    np.testing.assert_array_equal(qs.load(folder / "map.3ds").conductance.values, expected["conductance"])
    with h5py.File(folder / "map.truth.h5") as saved:
        qs.Simulation.from_record(json.loads(saved.attrs["settings"])).write(folder / "again.3ds")
        with h5py.File(folder / "again.truth.h5") as again:
            assert len(saved) == 11
            for name, dataset in saved.items():
                assert again[name].attrs["units"] == dataset.attrs["units"]
                assert_close(again[name][()], dataset[()])
    assert_close(qs.load(folder / "again.3ds").conductance.values, expected["conductance"])
