"""NCCL's rules, between real processes. gloo carries the bytes.

A group that is asked for as "nccl" behaves as the documentation of NCCL and of torch says:

- Its tensors are contiguous, on the card, and of a type that NCCL has. There are no tags.
- A send and its receive have the same count and type.
- A rank's batches run one after another. A batch's transfers progress together, and it ends when
  all of them have, so an order that would deadlock on cards does so here.
- A batch has a single request. Until that is waited for, the batch's tensors are NCCL's.
- That wait only orders the streams, unless it is given a timeout.
- The first operation needs all the ranks, and so does destroying the group.
- Nothing tells a rank that its peer is gone.
"""

import sys
import threading
from collections import deque
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from unittest import mock

import torch
import torch.distributed as dist

from emulator.device import poison
from emulator.strict import StrictError, bytes_of, on_card, unwatched

TYPES = [torch.int8, torch.uint8, torch.int32, torch.int64, torch.bool]
TYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]
_HEADER, _DATA = 1, 2  # gloo's tags
_FOR_EVER = timedelta(days=1)


def hang(*_):
    threading.Event().wait()


class _Request:
    def __init__(self, nccl, sent, received, work):
        """`work` takes copies of the sent tensors, and returns the values of the received ones."""
        self._nccl, self._received, self._lent = nccl, received, [*sent, *received]
        copies = [tensor.detach().clone() for tensor in sent]
        for tensor in received:
            poison(tensor.detach())
        self._left_as = [bytes_of(tensor).clone() for tensor in self._lent]
        self._result = nccl.stream.submit(work, copies)
        nccl.unfinished.append(self)

    def is_completed(self):
        return self not in self._nccl.unfinished

    def wait(self, timeout=None):
        """The earlier batches are on the same stream, so they end too."""
        if timeout and self._nccl.card:
            self._nccl.card.wait("a wait for NCCL with a timeout")
        with unwatched():
            while not self.is_completed():
                self._nccl.unfinished.popleft()._finish()
        return True

    def _finish(self):
        try:
            arrived = self._result.result(self._nccl.patience)
        except TimeoutError:
            raise StrictError("on cards, these ranks would wait for each other for ever") from None
        except RuntimeError:  # gloo has lost a peer
            if self._nccl.patience is None:
                hang()
            raise
        if not all(map(torch.equal, map(bytes_of, self._lent), self._left_as)):
            raise StrictError("a tensor was changed before its transfer was waited for")
        for tensor, values in zip(self._received, arrived, strict=True):
            tensor.detach().copy_(values)


class _Stream:
    """Runs functions in order, on a thread that does not keep the process from ending."""

    def __init__(self):
        self._last = None

    def submit(self, function, *arguments):
        before, self._last = self._last, (future := Future())

        def run():
            try:
                if before:
                    before.result()
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future


class Nccl:
    def __init__(self, card, patience):
        self.card, self.patience = card, patience
        self.groups, self._begun = [], []
        self.stream, self.unfinished = _Stream(), deque()

    def new_group(self, usual, *, backend=None, device_id=None, **more):
        if backend != "nccl":
            return usual(backend=backend, **more)
        self.groups.append(usual(backend="gloo", **more | {"timeout": _FOR_EVER}))
        return self.groups[-1]

    def get_backend_config(self, usual, group=None):
        return "cuda:nccl" if group in self.groups else usual(group)

    def batch_isend_irecv(self, usual, operations):
        if (group := operations[0].group) not in self.groups:
            return usual(operations)
        if any(operation.tag for operation in operations):
            raise StrictError("NCCL has no tags")
        peers = {operation.group_peer for operation in operations}
        self._check(group, [operation.tensor for operation in operations], peers)
        sends, receives = (
            [operation for operation in operations if operation.op is kind]
            for kind in (dist.isend, dist.irecv)
        )
        tensors = ([operation.tensor for operation in part] for part in (sends, receives))
        with unwatched():
            return [_Request(self, *tensors, partial(_transfer, group, sends, receives))]

    def all_reduce(self, usual, tensor, op=dist.ReduceOp.SUM, group=None, async_op=False):
        if group not in self.groups:
            return usual(tensor, op, group, async_op)
        self._check(group, [tensor], range(group.size()))

        def reduce(copies):
            headers = [_header(tensor) for _ in range(group.size())]
            group.allgather([headers], [_header(tensor)]).wait()
            for rank, header in enumerate(headers):
                _require_same(header, tensor, rank)
            usual(copies[0], op, group)
            return copies

        with unwatched():
            request = _Request(self, [tensor], [tensor], reduce)
        if async_op:
            return request
        request.wait()
        return None

    def destroy_process_group(self, usual):
        for group in self.groups:
            if sys.exc_info()[0] and self.patience is None:  # the others are still in a step
                hang()
            dist.barrier(group)
        self.groups.clear()
        usual()

    def _check(self, group, tensors, peers):
        for tensor in tensors:
            if self.card and not on_card(tensor):
                raise StrictError("NCCL was given the host's memory")
            if not tensor.is_contiguous() or tensor.dtype not in TYPES:
                raise StrictError(f"NCCL takes no {tensor.dtype} with strides {tensor.stride()}")
        if group not in self._begun and len({*peers, group.rank()}) < group.size():
            raise StrictError("NCCL's first operation needs all the ranks")
        self._begun += [group] * (group not in self._begun)


def _header(tensor):
    return torch.tensor([tensor.numel(), TYPES.index(tensor.dtype)])


def _require_same(header, tensor, peer):
    if not header.equal(_header(tensor)):
        theirs, ours = f"{header[0]} of {TYPES[header[1]]}", f"{tensor.numel()} of {tensor.dtype}"
        raise StrictError(f"rank {peer} has {theirs}, where this one has {ours}")


def _transfer(group, sends, receives, copies):
    """Each direction to each peer is a stream of its own. A send ends once it is received."""
    streams, to_self = {}, deque()

    def send(peer, values):
        group.send([_header(values)], peer, _HEADER).wait()
        group.send([values], peer, _DATA).wait()

    def receive(peer, like):
        if peer == group.rank():
            _require_same(_header(values := to_self.popleft()), like, peer)
            return values.view(like.shape)
        group.recv([header := _header(like)], peer, _HEADER).wait()
        _require_same(header, like, peer)
        group.recv([values := torch.empty(like.shape, dtype=like.dtype)], peer, _DATA).wait()
        return values

    def start(function, peer, tensor):
        return streams.setdefault((function, peer), _Stream()).submit(function, peer, tensor)

    leaving = []
    for operation, values in zip(sends, copies, strict=True):
        if operation.group_peer == group.rank():
            to_self.append(values)
        else:
            leaving.append(start(send, operation.group_peer, values))
    arriving = [start(receive, operation.group_peer, operation.tensor) for operation in receives]
    return [future.result() for future in (*arriving, *leaving)][: len(arriving)]


@contextmanager
def mock_nccl(card=None, patience=None):
    """Without a strict `card`, the host's tensors pass for a card's. A wait fails after `patience`
    seconds, or when a peer is gone; without that, it never returns."""
    nccl = Nccl(card, patience)
    names = "new_group", "get_backend_config", "destroy_process_group"
    names += "batch_isend_irecv", "all_reduce"
    mocks = {name: partial(getattr(nccl, name), getattr(dist, name)) for name in names}
    with mock.patch.multiple(dist, is_nccl_available=lambda: True, **mocks):
        yield nccl
    if nccl.unfinished:
        raise StrictError("a transfer was never waited for")
