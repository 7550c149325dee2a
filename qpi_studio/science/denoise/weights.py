"""A network trained on the user's data."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

Scaling = Literal["min-max", "local"]


class Design(BaseModel):
    """All that is needed beside the parameters to apply a network to other data."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    depth: int = Field(ge=3, le=32)  # convolutional layers
    width: int = Field(ge=1, le=128)  # features in each
    scaling: Scaling
    cap_percentile: float = Field(default=100.0, gt=0, le=100)
    core_px: float = Field(default=0.0, ge=0)
    base_px: float = Field(default=0.0, ge=0, le=10)  # the network corrects a Gaussian of this width; 0 for none
    subsets: bool = False  # it was trained on halves of the field of view, and is applied to them


@dataclass(frozen=True, eq=False)
class Weights:
    design: Design
    parameters: np.ndarray  # every number in the network, in the order of its state
