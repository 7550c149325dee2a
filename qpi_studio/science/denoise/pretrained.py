"""The default denoiser: an estimate of the shared speckle, refined by a small pre-trained network."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
import torch

from qpi_studio.data.progress import Progress, part, silent
from qpi_studio.data.resources import RESOURCES
from qpi_studio.science.denoise.dncnn import best_device
from qpi_studio.science.denoise.features import ALONG_X, ALONG_Y, SIGNED, Features, View
from qpi_studio.science.denoise.spectra import Symmetry
from qpi_studio.science.denoise.tiles import by_tiles, is_centrosymmetric
from qpi_studio.science.denoise.unet import STRIDE, UNet

MARGIN_PX = 16


@cache
def _network() -> UNet:
    network = UNet()
    with np.load(RESOURCES / "denoiser.npz") as archive:
        network.load_state_dict({name: torch.from_numpy(archive[name]) for name in archive})
    return network.to(best_device(), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def patterns(
    values: np.ndarray, symmetry: Symmetry, wanted: Sequence[int], progress: Progress = silent
) -> Iterator[np.ndarray]:
    """Yield the speckle-free, noise-free magnitudes of the wanted layers. `values` is overwritten."""
    half = is_centrosymmetric(np.abs(values[0]))
    features = Features(values, symmetry, part(progress, 0.0, 0.2))
    for done, index in enumerate(wanted):
        view = features.view(index)
        tick = partial(progress, 0.2 + 0.8 * done / len(wanted))
        image = by_tiles(partial(_predict, view, tick), view.scale.shape, margin=MARGIN_PX, multiple=STRIDE, half=half)
        yield np.maximum(image, 0) * view.scale


@torch.no_grad()
def _predict(view: View, tick: partial[None], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    tick()
    channels = torch.from_numpy(view.patch(rows, columns)).permute(2, 0, 1)[None].to(best_device())
    # The same tile, transposed and inverted, means the same. The mean of the two answers favours neither axis.
    turned = channels.flip(2, 3).transpose(2, 3)
    turned[:, [ALONG_Y, ALONG_X]] = turned[:, [ALONG_X, ALONG_Y]]
    turned[:, SIGNED] *= -1
    first, second = (_network()(each.contiguous(memory_format=torch.channels_last))[0] for each in (channels, turned))
    return ((first + second.T.flip(0, 1)) / 2).cpu().numpy()
