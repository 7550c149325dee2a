"""Self-supervised training that stops itself."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.data.progress import Progress, silent
from qpi_studio.science.denoise.dncnn import DnCNN, best_device
from qpi_studio.science.denoise.examples import Batch, Examples
from qpi_studio.science.denoise.presets import Schedule
from qpi_studio.science.denoise.weights import Design, Weights

BORDER = 4  # pixels at the edge of a patch that see too little to count
SIGNIFICANCE = 2.0
VALIDATION_PIXELS = 600_000
PIXELS_AT_ONCE = {"cpu": 160_000, "mps": 160_000, "cuda": 600_000}  # a larger batch is passed in parts


@dataclass(frozen=True)
class Epoch:
    number: int
    training_loss: float
    validation_loss: float  # on pixels that were never a target
    overfits: bool  # its validation loss is significantly above an earlier epoch's
    weights: Weights


def train(
    examples: Examples, design: Design, schedule: Schedule, *, seed: int = 0, progress: Progress = silent
) -> Iterator[Epoch]:
    """Yield each epoch, until the loss on pixels kept back stops falling. The last that does not overfit is best.

    The training loss alone cannot tell when to stop: it keeps falling while the network memorises the speckle.
    """
    rng = np.random.default_rng(seed)
    fraction, message = 0.0, "Training"
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = DnCNN(design, lambda: progress(fraction, message)).on_best_device()
    averaged = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(schedule.averaging), use_buffers=True).eval()
    optimiser = torch.optim.Adam(network.parameters(), schedule.learning_rate)
    validation = _validation_batch(examples, schedule, rng)
    steps = schedule.steps or math.ceil(len(examples.inputs) * (4 if schedule.augment else 1) / schedule.batch)
    least, best = np.full(1, np.inf), 0
    for number in range(1, schedule.epochs + 1):
        losses = []
        for step in range(steps):
            fraction, message = (number - 1 + step / steps) / schedule.epochs, f"Training, epoch {number}"
            optimiser.zero_grad()
            losses.append(_errors(network, _training_batch(examples, schedule, rng), schedule).mean())
            optimiser.step()
            averaged.update_parameters(network)
        with torch.no_grad():
            errors = _errors(averaged, validation, schedule)
        if not np.isfinite(errors).all():
            raise QpiStudioError(f"Training diverged in epoch {number}. Try another seed.")
        if errors.mean() < least.mean():
            least, best = errors, number
        # Speckle makes the loss of a small data set uncertain, so a rise counts only beyond its standard error.
        rise = errors - least
        overfits = bool(rise.mean() > SIGNIFICANCE * rise.std() / np.sqrt(rise.size))
        weights = cast(DnCNN, averaged.module).weights()
        yield Epoch(number, float(np.mean(losses)), float(errors.mean()), overfits, weights)
        if number - best >= schedule.patience:
            return


def _patch_shape(examples: Examples, schedule: Schedule) -> tuple[int, ...]:
    return (schedule.patch_px,) * 2 if schedule.patch_px else examples.inputs.shape[1:]


def _training_batch(examples: Examples, schedule: Schedule, rng: np.random.Generator) -> Batch:
    count, *size = examples.inputs.shape
    layers = rng.choice(count, schedule.batch, replace=count < schedule.batch)
    corners = rng.integers(size if schedule.patch_px else 1, size=(schedule.batch, 2))
    grids = rng.integers(2**16, size=schedule.batch)
    inputs, targets, mask = examples.batch(layers, corners, _patch_shape(examples, schedule), grids)
    if schedule.augment:
        for index, (turned, mirrored) in enumerate(rng.random((schedule.batch, 2)) < 0.5):
            for stack in (inputs, targets, mask):
                image = np.rot90(stack[index], 1 if stack.shape[1] == stack.shape[2] else 2) if turned else stack[index]
                stack[index] = (image[::-1] if mirrored else image).copy()
    return inputs, targets, mask


def _validation_batch(examples: Examples, schedule: Schedule, rng: np.random.Generator) -> Batch:
    count, ny, nx = examples.inputs.shape
    shape = _patch_shape(examples, schedule)
    places = np.array([(layer, 0, 0) for layer in range(count)])
    if schedule.patch_px:  # half of q space holds all that is independent
        stride = schedule.patch_px - 2 * BORDER
        places = np.mgrid[:count, -BORDER : ny // 2 - BORDER : stride, -BORDER : nx - BORDER : stride].reshape(3, -1).T
    places = rng.permutation(places)[: max(1, VALIDATION_PIXELS // math.prod(shape))]
    return examples.batch(places[:, 0], places[:, 1:], shape, None)


def _errors(network: torch.nn.Module, batch: Batch, schedule: Schedule) -> np.ndarray:
    """The squared errors where the mask is set. Outside `no_grad`, the gradients of their mean are accumulated."""
    device = best_device()
    inputs, targets, mask = (torch.from_numpy(np.ascontiguousarray(array)).to(device) for array in batch)
    if schedule.patch_px:
        mask = torch.nn.functional.pad(mask[:, BORDER:-BORDER, BORDER:-BORDER], (BORDER,) * 4)
    size, errors = max(1, PIXELS_AT_ONCE[device.type] // inputs[0].numel()), []
    for images, wanted, counted in zip(inputs.split(size), targets.split(size), mask.split(size), strict=True):
        squares = (network(images) - wanted).square()[counted]
        if squares.requires_grad:
            (squares.sum() / mask.sum().clamp(min=1)).backward()
        errors.append(squares.detach().cpu())
    return torch.cat(errors).numpy() if mask.any() else np.zeros(1)
