import os

import pytest
from hypothesis import settings

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.window"]


@pytest.fixture(scope="session")
def small_grid(tmp_path_factory):
    """A .3ds file of 64 × 48 pixels and 15 energies, with a drifted square lattice and a dispersing wave."""
    from tests.made import write_small_grid

    return write_small_grid(tmp_path_factory.mktemp("grid") / "small.3ds")
