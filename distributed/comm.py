"""All communication between ranks goes through here, and its bytes are counted by purpose."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor


def int_tensor(numbers: Sequence[int]) -> Tensor:
    """Returns the numbers as they are sent: int64 on the host, whatever torch's defaults."""
    return torch.tensor(numbers, dtype=torch.int64, device="cpu")


class Communicator:
    """One rank's end of a torch.distributed group. If none is running, it is a group of one."""

    def __init__(
        self, device: torch.device, group: "dist.ProcessGroup | None" = None, is_nccl: bool = False
    ) -> None:
        """`device` is where the group's back end wants its tensors."""
        self.device, self._group, self.is_nccl = device, group, is_nccl
        running = dist.is_available() and dist.is_initialized()
        self.rank = dist.get_rank(group) if running else 0
        self.size = dist.get_world_size(group) if running else 1
        self.timeout: timedelta | None = None  # of one transfer, if shorter than the group's own
        self.sent: Counter[str] = Counter()  # bytes, by what they were for
        self.calls = 0  # the watchdog sees this stop rising when the ranks are stuck
        self.transfers: Counter[int] = Counter()  # posted so far, by peer: they show who is stuck

    @property
    def ranks(self) -> range:
        return range(self.size)

    def send_receive(
        self, purpose: str, outgoing: Mapping[int, Tensor], incoming: Mapping[int, Tensor]
    ) -> None:
        """Sends and receives tensors, by rank. Both ends must know their sizes."""
        self.calls += 1
        leaving = {r: t.to(self.device).contiguous() for r, t in outgoing.items() if t.numel()}
        arriving = {r: t.to(self.device) for r, t in incoming.items() if t.numel()}
        self.sent[purpose] += sum(tensor.nbytes for tensor in leaving.values())
        self.transfers.update([*leaving, *arriving])
        operations = [
            dist.P2POp(operation, tensor, group=self._group, group_peer=rank)
            for operation, tensors in ((dist.irecv, arriving), (dist.isend, leaving))
            for rank, tensor in tensors.items()
        ]
        for request in dist.batch_isend_irecv(operations) if operations else ():
            request.wait(self.timeout) if self.timeout else request.wait()
        for rank, tensor in arriving.items():
            if tensor is not incoming[rank]:
                incoming[rank].copy_(tensor)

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

    def all_gather(
        self, purpose: str, rows: Tensor, among: Iterable[int] | None = None
    ) -> list[Tensor]:
        """Returns the rows of each rank in `among`, in that order. By default that is all ranks."""
        return list(self.all_to_all(purpose, dict.fromkeys(among or self.ranks, rows)).values())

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
