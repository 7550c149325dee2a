"""The settings of self-supervised training."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from qpi_studio.science.denoise.weights import Design

Preset = Literal["quick", "paper"]


@dataclass(frozen=True)
class Schedule:
    epochs: int  # at most
    patience: int  # epochs without improvement before training stops
    batch: int
    learning_rate: float  # of Adam
    steps: int | None = None  # in an epoch; None makes one pass over the augmented images
    patch_px: int | None = None  # None trains on whole images
    averaging: float = 0.0  # the memory, per step, of the running mean of the weights
    augment: bool = True


def preset(name: Preset, pixels: int) -> tuple[Design, Schedule]:
    """The network and its schedule for a training set of `pixels` in all."""
    if name == "paper":
        # The paper gives no width for its core suppression. 505 epochs is where it did best.
        design = Design(depth=14, width=64, scaling="min-max", cap_percentile=99, core_px=4)
        return design, Schedule(epochs=505, patience=100, batch=32, learning_rate=0.005)
    # A large network soon memorises a small data set, which has too few pixels kept back to reveal that in time.
    limits = (50, 6, 16), (30, 7, 24), (14, 30, 100)
    width, epochs, steps = (int(np.clip(np.sqrt(pixels) / per, least, most)) for per, least, most in limits)
    design = Design(depth=max(3, 1 + width // 4), width=width, scaling="local", base_px=2)  # the data set base_px
    schedule = Schedule(
        epochs, max(3, epochs // 4), batch=8, learning_rate=0.003, steps=steps, patch_px=56, averaging=1 - 0.6 / steps
    )
    return design, schedule
