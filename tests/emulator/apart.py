"""An emulator whose memory is apart from the host's, as far as Python can tell.

Inside `KeepingApart`, a tensor on "cuda" is a host tensor with a mark on its storage. Mixing marked
and unmarked ones fails, as it would on a card. Autograd's own operations are not followed.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .device import Emulator, KernelError, tensors_in

CARD = torch.device("cuda", 0)
_MAY_MIX = Tensor.copy_, Tensor.__setitem__, Tensor.new_tensor


def _on_card(tensor):
    return hasattr(tensor.untyped_storage(), "on_card")


def _marked(result):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_card = True
    return result


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _moved(tensor, *where, **named):
    """Tensor.to."""
    to_card, dtype = _on_card(tensor), None
    for place in *where, *named.values():
        if isinstance(place, Tensor):
            to_card, dtype = _on_card(place), place.dtype
        elif isinstance(place, torch.dtype):
            dtype = place
        elif isinstance(place, str | torch.device):
            to_card = torch.device(place).type == "cuda"
    moved = tensor.to(dtype=dtype, copy=to_card != _on_card(tensor))
    return _marked(moved) if to_card else moved


class KeepingApart(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (Tensor.to, Tensor.cpu):
            return _moved(*args, "cpu") if function is Tensor.cpu else _moved(*args, **kwargs)
        tensors = _tensors((args, kwargs))
        on_card = any(map(_on_card, tensors))
        if on_card and function == Tensor.device.__get__:
            return CARD
        if on_card and function == Tensor.is_cpu.__get__:
            return False
        if on_card and function in (Tensor.numpy, Tensor.__array__):
            raise RuntimeError("a card's tensor is no array")
        if function in _MAY_MIX or (function is Tensor.__getitem__ and _on_card(args[0])):
            on_card = _on_card(args[0])
        elif on_card and any(tensor.dim() and not _on_card(tensor) for tensor in tensors):
            raise RuntimeError(f"{function.__name__} has tensors on two devices")
        if kwargs.get("device") is not None:
            on_card = torch.device(kwargs["device"]).type == "cuda"
            kwargs = {**kwargs, "device": "cpu"}
        result = function(*args, **kwargs)
        return _marked(result) if on_card else result


class ApartEmulator(Emulator):
    torch_device = CARD

    def __init__(self):
        super().__init__(checked=False)

    def launch(self, kernel, blocks, job):
        if not all(map(_on_card, tensors_in(job))):
            raise KernelError(f"{kernel.name} was given the host's memory")
        super().launch(kernel, blocks, job)

    def empty(self, *shape, dtype=torch.float32):
        return _marked(super().empty(*shape, dtype=dtype))

    def upload(self, array):
        return _marked(super().upload(array))
