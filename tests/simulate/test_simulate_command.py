import numpy as np
import pytest

import qpi_studio as qs
from qpi_studio.cli.main import main


def run(*words):
    with pytest.raises(SystemExit) as stopped:
        main(["simulate", *map(str, words)])
    return stopped.value.code


def test_the_command_gives_the_same_grid_as_python(tmp_path):
    options = "--pixels 16 --layers 2 --hoppings-ev 0.2,-0.03 --setpoint-v none --magnetic --phase-deg -20"
    assert run(tmp_path / "a.3ds", "--preset", "Demo", *options.split()) == 0
    changes = {"hoppings_ev": (0.2, -0.03), "setpoint_v": None, "magnetic": True, "phase_deg": -20}
    expected = qs.simulation_preset("demo", pixels=16, layers=2, **changes).run()
    assert np.array_equal(qs.load(tmp_path / "a.3ds").current.values, expected.current.values)


def test_help_lists_every_setting(capsys):
    assert run("--help") == 0
    text = capsys.readouterr().out
    assert all(f"--{name.replace('_', '-')}" in text for name in qs.Simulation.model_fields)


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--pixels many", "pixels"), ("--mass 2", "--mass would have no effect"), ("--preset gold", "no preset")],
)
def test_mistakes_are_explained_and_write_nothing(tmp_path, capsys, options, cause):
    assert run(tmp_path / "a.3ds", *options.split()) == 1
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
