"""The way back from a denoised cube to the transform that was measured.

A denoiser moves lines by a few tenths of a pixel, which is many times the error of a pattern fit. The fit averages
the speckle itself, so it gains nothing from denoising, and reads the measured transform where it can.
"""

from weakref import WeakKeyDictionary

from qpi_studio.data.cube import Cube
from qpi_studio.pipeline.stage import Stage

# Kept by identity, beside the cube: any changed copy of it has no way back, as it should be.
_TRANSFORMS: WeakKeyDictionary[Cube, Stage] = WeakKeyDictionary()


def is_denoised(cube: Cube) -> bool:
    return any(step["type"] == "Denoise" for step in cube.steps)


def traceable(cube: Cube, stage: Stage) -> Cube:
    """The stage's cube, in a form that `before_denoising` can trace."""
    if not is_denoised(cube):
        return cube
    handle = cube.replace()  # the cache holds `cube` and the stage holds the cache, so it could never be forgotten
    _TRANSFORMS[handle] = next(earlier for earlier in stage.history() if earlier.space == "q")
    return handle


def before_denoising(cube: Cube) -> Cube:
    """The magnitudes of the transform from which a recipe made this denoised cube, or else the cube itself."""
    stage = _TRANSFORMS.get(cube) if isinstance(cube, Cube) else None
    return stage.magnitude() if stage else cube
