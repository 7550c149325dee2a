"""From measurements to training examples, and to the Gaussian's width."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal

import numpy as np

from qpi_studio.data.progress import Progress, part, silent
from qpi_studio.science.denoise import examples, gaussian
from qpi_studio.science.denoise.methods import live_layers, working_copy
from qpi_studio.science.denoise.peaks import set_aside
from qpi_studio.science.denoise.prepare import blind_radius, on_one_grid, scaled, without_core
from qpi_studio.science.denoise.presets import Preset, preset
from qpi_studio.science.denoise.spectra import Symmetry, typical_magnitudes
from qpi_studio.science.denoise.weights import Design

Targets = Literal["masked", "symmetry", "subsets"]
TRAINING_PIXELS = 2**25  # in all; a larger set is thinned evenly in energy


def sampled_layers(values: np.ndarray, pixels: int, *, keep_peaks: bool, progress: Progress = silent) -> np.ndarray:
    """Evenly spread layers with at most `pixels` in all (but at least one layer), each of mean magnitude 1."""
    live = live_layers(values)
    work = working_copy(values, live[:: -(-live.size * values[0].size // pixels)])
    if keep_peaks:
        set_aside(work, progress)
    work /= typical_magnitudes(work)[:, None, None]
    return work


def gaussian_width(values: np.ndarray, name: Preset = "quick", progress: Progress = silent) -> tuple[float, np.ndarray]:
    """The width in pixels with the least self-supervised loss, and rows of (width, relative loss).

    The core and the extreme pixels are left out of the choice, or they alone would make it.
    """
    work = sampled_layers(
        values, gaussian.SAMPLED_PIXELS // 2, keep_peaks=name == "quick", progress=part(progress, 0, 0.3)
    )
    design = preset(name, work.size)[0].model_copy(update={"scaling": "min-max"})
    images = np.array([scaled(np.abs(without_core(layer, 4.0)), design).image for layer in work])
    widths = gaussian.PAPER_WIDTHS_PX if name == "paper" else gaussian.WIDTHS_PX
    best, losses = gaussian.choose_width(images, widths, blind_px=blind_radius(work), progress=part(progress, 0.3, 1))
    return best, np.column_stack([widths, losses])


def training_examples(
    measurements: Sequence[tuple[np.ndarray, Symmetry]],
    targets: Targets,
    design: Design,
    *,
    keep_peaks: bool = True,
    progress: Progress = silent,
) -> tuple[examples.Examples, Design]:
    """The examples from one or several transforms, and `design` completed for them."""
    budget = TRAINING_PIXELS // len(measurements) // {"masked": 1, "symmetry": 2, "subsets": 8}[targets]
    sets = [
        sampled_layers(values, budget, keep_peaks=keep_peaks, progress=part(progress, 0, 0.4))
        for values, _ in measurements
    ]
    symmetries = [symmetry for _, symmetry in measurements]
    if len(sets) > 1:
        sets = on_one_grid(sets, [symmetry.pixel for symmetry in symmetries])
        ny, nx = sets[0].shape[1:]
        q_range = np.min([np.multiply(each.pixel, each.shape[::-1]) for each in symmetries], axis=0)
        symmetries = [replace(each, shape=(ny, nx), pixel=(q_range[0] / nx, q_range[1] / ny)) for each in symmetries]
    blind_px, count = max(map(blind_radius, sets)), sum(map(len, sets))

    def layers() -> Iterator[np.ndarray]:
        for index, layer in enumerate(chain.from_iterable(sets)):
            progress(0.4 + 0.4 * index / count)
            yield without_core(layer, design.core_px)

    if targets == "symmetry":
        each = [symmetry for symmetry, stack in zip(symmetries, sets, strict=True) for _ in stack]
        made = examples.from_copies(layers(), each, design, blind_px)
    else:
        made = (examples.from_masking if targets == "masked" else examples.from_subsets)(layers(), design, blind_px)
    base_px = (
        design.base_px
        and gaussian.choose_width(made.inputs, blind_px=made.blind_px, progress=part(progress, 0.8, 1))[0]
    )
    return made, design.model_copy(update={"base_px": base_px and max(base_px, 1.0), "subsets": targets == "subsets"})
