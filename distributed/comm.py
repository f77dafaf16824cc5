"""All communication between ranks goes through here, and its bytes are counted by purpose."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor


def is_running() -> bool:
    return dist.is_available() and dist.is_initialized()


def int_tensor(numbers: Sequence[int]) -> Tensor:
    """Returns the numbers as they are sent: int64 on the host, whatever torch's defaults."""
    return torch.tensor(numbers, dtype=torch.int64, device="cpu")


# gloo matches a pair's messages in order within each tag. Those whose size is announced are
# received later than others that are sent after them, so they need tags of their own.
_KNOWN, _SIZES, _ANNOUNCED = range(3)

Parts = Mapping[int, Tensor]  # by rank


class Transfer:
    """Messages on their way. Under NCCL, waiting only orders the card's streams."""

    def __init__(self, comm: "Communicator") -> None:
        self._comm = comm
        self.receives: list[dist.Work] = []
        self.sends: list[dist.Work] = []
        self.afterwards: list[Callable[[], object]] = []  # in order, once the receives are done

    def wait(self) -> None:
        """Returns when the incoming tensors may be read."""
        while self.receives or self.afterwards:
            self._comm.wait_for(self.receives)
            if self.afterwards:
                self.afterwards.pop(0)()

    def finish(self) -> None:
        """Returns when the outgoing tensors may be changed too."""
        self.wait()
        self._comm.wait_for(self.sends)


class Communicator:
    """One rank's end of a torch.distributed group. If none is running, it is a group of one."""

    def __init__(
        self, device: torch.device, group: "dist.ProcessGroup | None" = None, is_nccl: bool = False
    ) -> None:
        """`device` is where the group's back end wants its tensors."""
        self.device, self._group, self.is_nccl = device, group, is_nccl
        running = is_running()
        self.rank = dist.get_rank(group) if running else 0
        self.size = dist.get_world_size(group) if running else 1
        self.timeout: timedelta | None = None  # of one transfer, if shorter than the group's own
        self.sent: Counter[str] = Counter()  # bytes, by what they were for
        self.seconds = 0.0  # of CPU time, in sending, receiving and waiting
        self.calls = 0  # the watchdog sees this stop rising when the ranks are stuck
        self.transfers: Counter[int] = Counter()  # posted so far, by peer: they show who is stuck

    @property
    def ranks(self) -> range:
        return range(self.size)

    def start(self, purpose: str, outgoing: Parts, incoming: Parts) -> Transfer:
        """Starts sending and receiving tensors whose sizes both ends know. Any two ranks must start
        their transfers in the same order. Among several ranks, one's own part is only copied."""
        self._post(transfer := Transfer(self), purpose, outgoing, incoming, _KNOWN)
        return transfer

    def start_announced(
        self,
        purpose: str,
        outgoing: Parts,
        sizes: Parts,
        make_room: Callable[[dict[int, Tensor]], Parts],
    ) -> Transfer:
        """Like `start`, but each rank is first sent its `sizes`, which are on the host. Given those
        that arrived, `make_room` returns the incoming tensors. Under NCCL this waits for them."""
        transfer, arrived = Transfer(self), {r: torch.empty_like(s) for r, s in sizes.items()}
        self._post(transfer, purpose, sizes, arrived, _SIZES)
        if self.is_nccl:
            transfer.wait()
            return self.start(purpose, outgoing, make_room(arrived))
        others, own = dict(outgoing), self.rank
        kept = {own: others.pop(own)} if own in others else {}
        self._post(transfer, purpose, others, {}, _ANNOUNCED)
        transfer.afterwards.append(
            lambda: self._post(transfer, purpose, kept, make_room(arrived), _ANNOUNCED)
        )
        return transfer

    def send_receive(self, purpose: str, outgoing: Parts, incoming: Parts) -> None:
        self.start(purpose, outgoing, incoming).finish()

    def wait_for(self, requests: "list[dist.Work]") -> None:
        """Empties the list, since gloo's requests can be waited for only once."""
        self.calls, began = self.calls + 1, time.thread_time()
        while requests:
            request = requests.pop(0)
            request.wait(self.timeout) if self.timeout else request.wait()
        self.seconds += time.thread_time() - began

    def _post(
        self, transfer: Transfer, purpose: str, outgoing: Parts, incoming: Parts, tag: int
    ) -> None:
        self.calls += 1
        sends, receives = {}, {}
        for rank, tensor in incoming.items():
            if rank == self.rank and self.size > 1:
                if tensor is not outgoing[rank]:
                    tensor.copy_(outgoing[rank])
            elif tensor.numel():
                landing = tensor
                if tensor.device != self.device:
                    landing = torch.empty_like(tensor, device=self.device)
                    transfer.afterwards.append(partial(tensor.copy_, landing))
                receives[rank] = landing
        for rank, tensor in outgoing.items():
            if tensor.numel() and (rank != self.rank or self.size == 1):
                self.sent[purpose] += tensor.nbytes
                sends[rank] = tensor.to(self.device).contiguous()
        self.transfers.update([*receives, *sends])
        began = time.thread_time()
        if self.is_nccl:  # as one group, or two ranks that both receive first would wait for ever
            operations = [
                dist.P2POp(operation, tensor, group=self._group, group_peer=rank)
                for operation, tensors in ((dist.irecv, receives), (dist.isend, sends))
                for rank, tensor in tensors.items()
            ]
            transfer.receives += dist.batch_isend_irecv(operations) if operations else []
        elif receives or sends:  # torch's wrappers would triple the cost of a small message
            group = self._group or dist.group.WORLD
            assert group
            transfer.receives += [group.recv([t], rank, tag) for rank, t in receives.items()]
            transfer.sends += [group.send([t], rank, tag) for rank, t in sends.items()]
        self.seconds += time.thread_time() - began

    def all_to_all(self, purpose: str, outgoing: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """Sends each rank in `outgoing` its rows, and returns the rows that each sent back. Their
        number need not be known beforehand."""
        others = {rank: rows for rank, rows in outgoing.items() if rank != self.rank}
        counts = {rank: int_tensor([0]) for rank in others}
        self.send_receive(
            purpose, {r: int_tensor([len(rows)]) for r, rows in others.items()}, counts
        )
        incoming = {
            r: rows.new_empty(int(counts[r]), *rows.shape[1:]) for r, rows in others.items()
        }
        self.send_receive(purpose, others, incoming)
        return {rank: incoming.get(rank, rows) for rank, rows in outgoing.items()}

    def gather(self, purpose: str, rows: Tensor) -> Tensor:
        """Returns all ranks' rows on rank 0, and no rows on the others."""
        outgoing = dict.fromkeys(self.ranks if self.rank == 0 else (), rows[:0]) | {0: rows}
        return torch.cat(list(self.all_to_all(purpose, outgoing).values()))

    def all_gather(self, purpose: str, rows: Tensor) -> list[Tensor]:
        """Returns the rows of each rank."""
        return list(self.all_to_all(purpose, dict.fromkeys(self.ranks, rows)).values())

    def all_reduce(self, purpose: str, tensor: Tensor) -> Tensor:
        """Returns the sum of `tensor` over all ranks."""
        if self.size == 1 and not self.is_nccl:
            return tensor
        self.calls += 1
        self.transfers.update(self.ranks)
        summed = tensor.to(self.device, copy=True)
        dist.all_reduce(summed, group=self._group)
        self.sent[purpose] += 2 * tensor.nbytes * (self.size - 1) // self.size  # as a ring sends
        return summed.to(tensor.device)
