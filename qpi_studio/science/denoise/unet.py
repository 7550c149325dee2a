"""The network of the default denoiser."""

from itertools import pairwise

import torch
from torch import nn

from qpi_studio.science.denoise.features import CHANNELS

WIDTHS = (32, 48, 64, 64)
STRIDE = 2 ** (len(WIDTHS) - 1)  # the sides of an input are multiples of this


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(width, width), _convolution(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.second(self.first(x).relu_())


class UNet(nn.Module):
    """Turns the channels of a `View` into the pattern of one scatterer, in units of the view's scale."""

    def __init__(self) -> None:
        super().__init__()
        pairs = list(pairwise(WIDTHS))
        self.head = _convolution(CHANNELS, WIDTHS[0])
        self.down = nn.ModuleList(nn.Sequential(nn.Conv2d(a, b, 2, stride=2), _Residual(b)) for a, b in pairs)
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, stride=2) for a, b in pairs)
        self.merge = nn.ModuleList(
            [nn.Sequential(_convolution(WIDTHS[0], WIDTHS[0]), nn.ReLU(inplace=True))]
            + [_Residual(width) for width in WIDTHS[1:-1]]
        )
        self.tail = _convolution(WIDTHS[0], 1)

    def forward(self, channels: torch.Tensor) -> torch.Tensor:
        levels = [self.head(channels).relu_()]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for up, merge in zip(reversed(self.up), reversed(self.merge), strict=True):
            x = merge(up(x) + levels.pop())
        return self.tail(x)[:, 0]
