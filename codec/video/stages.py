"""What the encoder and the decoder ask of a device."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from .workspace import Job


class Stages(Protocol):
    """Each stage may still be running when it returns. Copying a tensor to the host waits."""

    device: torch.device

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor: ...

    def result(self, *shape: int) -> Tensor:
        """Room for one of a decoded frame's tensors."""
        ...

    def upload(self, array: np.ndarray) -> Tensor: ...

    def host_bytes(self, size: int) -> Tensor:
        """Memory of the host's, of the kind that the device copies to and from fastest."""
        ...

    def to_device(self, data: Tensor) -> Tensor:
        """From `host_bytes`, which must not change until the next wait."""
        ...

    def to_host(self, data: Tensor) -> np.ndarray:
        """Waits for the device's bytes."""
        ...

    def checksum(self, data: Tensor, before: int = 0) -> Callable[[], int]:
        """Starts `zlib.crc32` of the device's bytes, which are aligned to 4. The result waits."""
        ...

    @property
    def holds_values(self) -> bool:
        """Whether it needs room for the whole frame's values between its kernels."""
        ...

    def order(self, job: Job) -> None:
        """Voxelises a key frame, and sorts it."""
        ...

    def model(self, job: Job) -> None:
        """From Gaussians to events, which it tallies."""
        ...

    def write(self, job: Job) -> None:
        """From events to blocks, each in its own room."""
        ...

    def pack(self, job: Job) -> None:
        """Puts the blocks end to end."""
        ...

    def read(self, job: Job) -> None:
        """From blocks to coefficients, and on to Gaussians if the job has room for them."""
        ...
