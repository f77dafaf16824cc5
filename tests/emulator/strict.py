"""A card that is as strict as a real one about whose memory is whose, and that sees every wait.

Within `strict_card`, a tensor on "cuda" is a host tensor with a mark on its storage. A function
mode shows that mark to Python as the tensor's device. A dispatch mode follows it through torch's
own operations, autograd's included, and sees those that would read their result back.

The card is as slow as a card may be: nothing has arrived on the host until the host has waited.
"""

import traceback
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .device import Emulator, poison, tensors_in

CARD, HOST = torch.device("cuda", 0), torch.device("cpu")
aten = torch.ops.aten

_COPIES = Tensor.copy_, Tensor.__setitem__
_FROM_DATA = torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor
_UNINITIALISED = torch.empty, torch.empty_like, torch.empty_strided, Tensor.new_empty
_AS_HOST_MEMORY = Tensor.numpy, Tensor.__array__, Tensor.__dlpack__
_AS_NUMBERS = Tensor.tolist, Tensor.__repr__, Tensor.__format__
_BACKWARD = Tensor.backward, torch.autograd.backward, torch.autograd.grad
_INDEXING = aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_
_READ_BACK_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# These read a status or a size back too, but have no tag that says so.
_READ_BACK = aten._linalg_check_errors, aten._linalg_svd, aten._linalg_eigh, aten.masked_scatter_


class StrictError(BaseException):
    """Code that a real card would refuse, or stall on. No `except Exception` can swallow it."""


def on_card(tensor):
    return hasattr(tensor.untyped_storage(), "on_card")


def _is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "page_locked")


def _marked(result, mark="on_card"):
    for tensor in _tensors(result):
        setattr(tensor.untyped_storage(), mark, True)
    return result


def _tensors(*items):
    found = []
    for item in items:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, list | tuple):
            found += _tensors(*item)
    return found


def bytes_of(tensor):
    return tensor.detach().contiguous().view(-1).view(torch.uint8)


@contextmanager
def unwatched():
    """For what the card does itself: within it, all tensors are the host's."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class Wait(NamedTuple):
    cause: str
    launches: int  # before it
    stack: str


class StrictCard(Emulator):
    torch_device = CARD

    def __init__(self):
        super().__init__(checked=False)
        self._queued = self._finished = 0  # places in the card's queue
        # The copies that are under way: the place, the host's tensor and the values of each.
        self._uploads, self._downloads = [], []
        self._waits = None  # a list within `steady`

    @contextmanager
    def steady(self, reads_back=False):
        """Fails if the host waits for the card within the block. With `reads_back`, it may do so
        after the block's last launch."""
        self._waits = waits = []
        try:
            yield
        finally:
            self._waits = None
        if early := [wait for wait in waits if not reads_back or wait.launches < self.launches]:
            places = dict.fromkeys(f"{wait.cause}, at\n{wait.stack}" for wait in early)
            raise StrictError("the host waits for the card in " + "and in ".join(places))

    def place(self):
        """Returns the place in the queue that follows all the work so far."""
        self._queued += 1
        return self._queued

    def has_reached(self, place):
        return self._finished >= place

    def wait(self, cause, place=None):
        """The host waits until the card has reached that place, or else the end of its queue."""
        place = place or self.place()
        if self.has_reached(place):
            return
        if self._waits is not None:  # kept for later, since nothing can be raised from `__del__`
            self._waits.append(Wait(cause, self.launches, _callers()))
        self._finished = place
        with unwatched():
            while self._uploads and self._uploads[0][0] <= place:
                _, source, values = self._uploads.pop(0)
                if not bytes_of(source).equal(bytes_of(values)):
                    raise StrictError("the host changed a tensor that the card had yet to copy")
            while self._downloads and self._downloads[0][0] <= place:
                _, target, values = self._downloads.pop(0)
                target.copy_(values)

    def copy(self, target, source, non_blocking):
        """Copies between the host and the card, in either direction."""
        if not (non_blocking and (_is_pinned(target) or _is_pinned(source))):
            self.wait(f"a blocking copy {'to' if on_card(target) else 'from'} the card")
        with unwatched(), torch.no_grad():
            if on_card(target):  # in the queue, it follows any download into its source
                for _, earlier, values in self._downloads:
                    earlier.copy_(values)
            target.copy_(source)
            if non_blocking and _is_pinned(target):
                self._downloads.append((self.place(), target, target.clone()))
            elif non_blocking and _is_pinned(source):
                self._uploads.append((self.place(), source, source.clone()))
            for _, unfinished, _ in self._downloads:
                poison(unfinished)
            written = {unfinished.untyped_storage() for _, unfinished, _ in self._downloads}
            self._uploads = [up for up in self._uploads if up[1].untyped_storage() not in written]
        return target

    def launch(self, kernel, blocks, job):
        with unwatched():
            _require_on_card(tensors_in(job), kernel.name)
            super().launch(kernel, blocks, job)

    def prepare(self, commands):
        for command in commands:
            _require_on_card(tensors_in(command.job), "a recording")
        replay = super().prepare(commands)

        def checked(tensors, floats):
            with unwatched():
                _require_on_card(_tensors(*tensors), "a replay")
                return _Readback(self, replay(tensors, floats).wait())

        return checked

    def empty(self, *shape, dtype=torch.float32):
        return _marked(super().empty(*shape, dtype=dtype))

    def upload(self, array):
        return _marked(super().upload(array))

    def pinned(self, size):
        return _marked(super().pinned(size), "page_locked")

    def mark(self):
        place = self.place()
        wait = partial(self.wait, "an Event that is not ready", place)
        return SimpleNamespace(ready=partial(self.has_reached, place), wait=wait)

    def stopwatch(self):
        stop = super().stopwatch()

        def stop_in_queue():
            seconds, end = stop(), self.mark()
            return lambda: end.wait() or seconds()

        return stop_in_queue


def _require_on_card(tensors, taker):
    if not all(on_card(tensor) for tensor in tensors if tensor.numel()):
        raise StrictError(f"{taker} was given the host's memory")


def _callers():
    """The innermost frames that are neither torch's nor this file's."""
    skipped = str(Path(torch.__file__).parent), __file__
    frames = [
        frame for frame in traceback.extract_stack() if not frame.filename.startswith(skipped)
    ]
    return "".join(traceback.format_list(frames[-3:]))


class _Readback:
    """Like the driver's: one with no bytes waits for nothing, and one that is dropped waits."""

    def __init__(self, card, data):
        self._card, self._data, self._place = card, data, card.place()

    def ready(self):
        return not self._data or self._card.has_reached(self._place)

    def wait(self, cause="a Readback that is not ready"):
        if self._data:
            self._card.wait(cause, self._place)
        return self._data

    def __del__(self):
        with suppress(Exception):  # the interpreter may be ending
            self.wait("the `__del__` of a Readback that is not ready")


class _Move(torch.autograd.Function):
    """To the other device, and its gradient back."""

    @staticmethod
    def forward(ctx, tensor, card, non_blocking):
        ctx.card = card
        with unwatched():
            moved = torch.empty_like(tensor)
        if not on_card(tensor):
            _marked(moved)
        elif non_blocking:  # torch then pins the result
            _marked(moved, "page_locked")
        return card.copy(moved, tensor, non_blocking)

    @staticmethod
    def backward(ctx, gradient):
        return _Move.apply(gradient, ctx.card, False), None, None


class _Devices(TorchFunctionMode):
    """Answers Python's questions about devices, moves tensors, and refuses to mix them."""

    def __init__(self, card, operations):
        super().__init__()
        self._card, self._operations = card, operations

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") == "__get__":
            return self._attribute(function, *args)
        if method := _METHODS.get(function):
            return method(self, *args, **kwargs)
        if function in _FROM_DATA:
            return self._from_data(function, args, kwargs)
        tensors = _tensors(*args, *kwargs.values())
        hosts = [tensor for tensor in tensors if not on_card(tensor)]
        uses_card = len(hosts) < len(tensors)
        if uses_card and function in _AS_HOST_MEMORY:
            raise StrictError(f"a card's tensor has no {function.__name__}")
        if uses_card and function in _AS_NUMBERS:
            self._card.wait(function.__name__)
        if function in _COPIES:
            with self._operations.copying():
                return function(*args, **kwargs)
        if function in _BACKWARD or (function is Tensor.__getitem__ and on_card(args[0])):
            return function(*args, **kwargs)
        if not (uses_card and any(tensor.dim() for tensor in hosts)):
            result = self._call(function, args, kwargs, uses_card)
            if not any(map(on_card, hosts)):  # a scalar on the host may be read, but not written
                return result
        raise StrictError(f"{function.__name__} has tensors on two devices")

    def _call(self, function, args, kwargs, to_card):
        pinned, device = kwargs.get("pin_memory"), kwargs.get("device")
        if pinned:
            kwargs = {**kwargs, "pin_memory": False}
        if device is not None:
            kwargs, to_card = {**kwargs, "device": HOST}, _is_card(device)
        if (generator := kwargs.get("generator")) and _is_card(generator.device) != to_card:
            raise StrictError(f"{function.__name__} has a generator of the other device")
        result = function(*args, **kwargs)
        if device is not None and not to_card:
            for tensor in _tensors(result):
                vars(tensor.untyped_storage()).pop("on_card", None)
        if to_card and function in _UNINITIALISED:
            with unwatched():
                poison(result.detach())
        return _marked(result) if to_card else _marked(result, "page_locked") if pinned else result

    def _attribute(self, getter, tensor):
        answers = {"device": CARD, "is_cpu": False, "is_cuda": True}
        name = getattr(getter.__self__, "__name__", None)
        return answers[name] if name in answers and on_card(tensor) else getter(tensor)

    def _from_data(self, function, args, kwargs):
        device, data = kwargs.get("device"), args[function is Tensor.new_tensor]
        if device is None:
            device = CARD if isinstance(args[0], Tensor) and on_card(args[0]) else HOST
        made = function(*args, **{**kwargs, "device": HOST})
        if isinstance(data, Tensor):
            return self._to(made, device)
        if any(map(on_card, _tensors(data))):
            self._card.wait("a tensor made of the card's numbers")
        vars(made.untyped_storage()).pop("on_card", None)
        moved = self._to(made.detach(), device) if _is_card(device) else made
        return moved.requires_grad_(made.requires_grad)

    def _to(self, tensor, *where, non_blocking=False, copy=False, **named):
        to_card, dtype = on_card(tensor), None
        for place in *where, *named.values():
            if isinstance(place, Tensor):
                to_card, dtype = on_card(place), place.dtype
            elif isinstance(place, torch.dtype):
                dtype = place
            elif isinstance(place, str | torch.device):
                to_card = _is_card(place)
        if to_card == on_card(tensor):
            return tensor.to(dtype=dtype, copy=copy)
        return _Move.apply(tensor.to(dtype=dtype), self._card, non_blocking)


_METHODS = {
    Tensor.to: _Devices._to,
    Tensor.type_as: _Devices._to,
    Tensor.cpu: lambda mode, tensor: mode._to(tensor, HOST),
    Tensor.cuda: lambda mode, tensor, *_, **more: mode._to(tensor, CARD, **more),
    Tensor.is_pinned: lambda mode, tensor: _is_pinned(tensor),
    Tensor.pin_memory: lambda mode, tensor: _marked(tensor.clone(), "page_locked"),
}


def _is_card(device):
    return torch.device(device).type == "cuda"


class _Operations(TorchDispatchMode):
    """Puts results on the card if any input is there, and notes the operations that wait."""

    def __init__(self, card):
        super().__init__()
        self._card, self._is_copying = card, False

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled, and importing dynamo takes seconds

    @contextmanager
    def copying(self):
        """Any other copy is torch's own, into a tensor that it made on the source's device."""
        self._is_copying = True
        try:
            yield
        finally:
            self._is_copying = False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._run(operation, args, kwargs or {})

    def _run(self, operation, args, kwargs):
        if not any(map(on_card, _tensors(*args, *kwargs.values()))):
            return operation(*args, **kwargs)
        name = operation.overloadpacket
        if name is aten.copy_ and self._is_copying and on_card(args[0]) != on_card(args[1]):
            return self._card.copy(*args[:2], any(args[2:]))
        if operation.namespace == "c10d":
            if name.__name__.startswith(("send", "recv")):
                raise StrictError("gloo's point-to-point calls were given a card's tensor")
            self._card.wait("a collective over gloo")
        elif name in _INDEXING:
            self._index(*args)
        elif name in _READ_BACK or (
            _READ_BACK_TAGS.intersection(operation.tags) and kwargs.get("output_size") is None
        ):
            self._card.wait(str(name))
        return _marked(operation(*args, **kwargs))

    def _index(self, tensor, indices, values=None, accumulate=False, *_):
        indices = _tensors(indices)
        is_number = values is not None and not values.dim() and not on_card(values)
        if self._is_copying and not (on_card(tensor) and (is_number or on_card(values))):
            raise StrictError("__setitem__ has tensors on two devices")
        has_mask = any(index.dtype in (torch.bool, torch.uint8) for index in indices)
        if not all(map(on_card, indices)):
            self._card.wait("a blocking copy of an index to the card")
        elif has_mask and not (is_number and len(indices) == 1 and not accumulate):  # masked_fill_
            self._card.wait("indexing with a mask")
        elif is_number and not has_mask:
            self._card.wait("a blocking copy of a number to the card")


class _CardGenerator(torch.Generator):
    device = CARD


@contextmanager
def strict_card():
    """Yields the card. Its rules hold in this thread."""
    card = StrictCard()
    operations, generator = _Operations(card), torch.Generator
    devices, run_backward = _Devices(card, operations), torch.autograd._engine_run_backward

    def watched_backward(*arguments, **named):
        with devices:  # torch has left the mode, to handle the call of `backward`
            return run_backward(*arguments, **named)

    class Generator(generator):
        def __new__(cls, device="cpu"):
            return _CardGenerator() if _is_card(device) else generator()

    with (
        mock.patch.object(torch.autograd, "_engine_run_backward", watched_backward),
        mock.patch.object(torch, "Generator", Generator),
        mock.patch.object(torch.cuda, "synchronize", lambda *_: card.wait("synchronize")),
        mock.patch.object(torch.cuda, "set_device", lambda _: None),
        devices,
        operations,
    ):
        yield card
