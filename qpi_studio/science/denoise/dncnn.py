"""The DnCNN that Noise2Self and Noise2Noise train on the user's own data."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from qpi_studio.data.errors import QpiStudioError
from qpi_studio.science.denoise.prepare import half_fields, scaled, without_core
from qpi_studio.science.denoise.tiles import by_tiles, is_centrosymmetric
from qpi_studio.science.denoise.weights import Design, Weights

BANK_RADIUS = 10


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


class DnCNN(nn.Module):
    """Plain 3 x 3 convolutions without biases, with batch normalisation between the first and the last.

    With `design.base_px` it does not draw the image itself. It starts from a Gaussian of that width, and says at each
    pixel how much of several other round and elongated Gaussians to mix in. That takes far less training.

    `tick` is called between layers, so that even a slow pass can be cancelled promptly.
    """

    def __init__(self, design: Design, tick: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self.design, self.tick = design, tick
        width = design.width
        self.bank: torch.Tensor
        self.register_buffer("bank", _gaussians(design.base_px) if design.base_px else None, persistent=False)
        inputs, outputs = (len(self.bank), len(self.bank) - 1) if design.base_px else (1, 1)

        def convolution(inputs: int, outputs: int) -> nn.Conv2d:
            return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)

        self.layers = nn.ModuleList([nn.Sequential(convolution(inputs, width), nn.ReLU(inplace=True))])
        for _ in range(design.depth - 2):
            self.layers.append(nn.Sequential(convolution(width, width), nn.BatchNorm2d(width), nn.ReLU(inplace=True)))
        self.last = convolution(width, outputs)
        if design.base_px:
            nn.init.zeros_(self.last.weight)  # training then starts from the Gaussian

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if not self.design.base_px:
            return self._convolve(images[:, None])[:, 0]
        smoothed = nn.functional.conv2d(nn.functional.pad(images[:, None], (BANK_RADIUS,) * 4, "reflect"), self.bank)
        base, changes = smoothed[:, :1], smoothed[:, 1:] - smoothed[:, :1]
        seen = torch.cat([base - 1, 4 * changes], dim=1).contiguous(memory_format=torch.channels_last)
        return base[:, 0] + 0.1 * (self._convolve(seen) * changes).sum(dim=1)

    def _convolve(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            self.tick()
            x = layer(x)
            if x.requires_grad:
                x.register_hook(lambda _: self.tick())
        return self.last(x)

    def _numbers(self) -> list[torch.Tensor]:
        return [value for value in self.state_dict().values() if value.is_floating_point()]

    def weights(self) -> Weights:
        return Weights(self.design, torch.cat([value.flatten() for value in self._numbers()]).cpu().numpy())

    @classmethod
    def from_weights(cls, weights: Weights, tick: Callable[[], None] = lambda: None) -> "DnCNN":
        network = cls(weights.design, tick)
        sizes = [value.numel() for value in network._numbers()]
        if sum(sizes) != weights.parameters.size:
            raise QpiStudioError("The weights do not fit the network that they describe.")
        for value, saved in zip(network._numbers(), torch.tensor(weights.parameters).split(sizes), strict=True):
            value.copy_(saved.view(value.shape))
        return network.on_best_device().eval()

    def on_best_device(self) -> "DnCNN":
        return self.to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def denoise(self, layer: np.ndarray) -> np.ndarray:
        """The denoised magnitudes of one complex layer, in its units."""
        layer = without_core(layer, self.design.core_px)
        magnitudes = half_fields(layer) if self.design.subsets else [np.abs(layer)]
        return np.mean([self._denoise(magnitude) for magnitude in magnitudes], axis=0)

    def _denoise(self, magnitude: np.ndarray) -> np.ndarray:
        prepared = scaled(magnitude, self.design)

        def predict(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            tile = torch.from_numpy(prepared.image[np.ix_(rows, columns)]).to(self.last.weight.device)
            return self(tile[None])[0].cpu().numpy()

        margin = self.design.depth + (BANK_RADIUS if self.design.base_px else 0)
        return prepared.restore(by_tiles(predict, magnitude.shape, margin=margin, half=is_centrosymmetric(magnitude)))


def _gaussians(base_px: float) -> torch.Tensor:
    """Kernels (n, 1, y, x): a round Gaussian of `base_px`, then round and elongated ones of other widths."""
    y, x = np.mgrid[-BANK_RADIUS : BANK_RADIUS + 1, -BANK_RADIUS : BANK_RADIUS + 1]
    shapes = [(factor, factor, 0.0) for factor in (1.0, 0.6, 1.6, 3.0)]
    shapes += [(2.0, 0.55, angle) for angle in np.arange(6) * np.pi / 6]
    kernels = []
    for along, across, angle in shapes:
        turned = (x + 1j * y) * np.exp(1j * angle) / base_px
        kernel = np.exp(-np.minimum((turned.real / along) ** 2 + (turned.imag / across) ** 2, 50) / 2)
        kernels.append(kernel / kernel.sum())
    return torch.tensor(np.array(kernels)[:, None], dtype=torch.float32)
