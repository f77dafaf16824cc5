"""An emulator in which one kernel is wrong. Each fault is a function that does its launch."""

from dataclasses import replace
from typing import NamedTuple

import pytest
import torch

from .device import Emulator, tensors_in


class Faulty(Emulator):
    def __init__(self, name, fault):
        super().__init__(checked=False)
        self._name, self._fault = name, fault

    def launch(self, kernel, blocks, job):
        if kernel.name == self._name:
            self._fault(super().launch, kernel, blocks, job)
        else:
            super().launch(kernel, blocks, job)


def skipped(launch, kernel, blocks, job):
    pass


def scaled(share):
    """Every change that the kernel makes to a float is that share of what it should be."""

    def fault(launch, kernel, blocks, job):
        floats = [tensor.detach() for tensor in tensors_in(job) if tensor.is_floating_point()]
        before = [tensor.clone() for tensor in floats]
        launch(kernel, blocks, job)
        after = [tensor.clone() for tensor in floats]
        for tensor, old, new in zip(floats, before, after, strict=True):
            tensor.copy_(torch.where(new == old, new, old.nan_to_num().lerp(new, share)))

    return fault


class _Edited(NamedTuple):
    source: object
    slips: tuple

    @property
    def path(self):
        return self.source.path

    def text(self):
        text = self.source.text()
        for right, wrong in self.slips:
            if right not in text:  # an AssertionError would count as the check's finding
                pytest.fail(f"{self.source.path.name} has no {right!r}")
            text = text.replace(right, wrong)
        return text


def edited(slips):
    """The kernel is compiled with each key of `slips` replaced by its value."""

    def fault(launch, kernel, blocks, job):
        launch(replace(kernel, source=_Edited(kernel.source, (*slips.items(),))), blocks, job)

    return fault
