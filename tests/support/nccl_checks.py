"""Two ranks that keep or break NCCL's rules, for the tests of its mock."""

import pytest
import torch
import torch.distributed as dist

from emulator.strict import CARD, StrictError, strict_card
from support.mock_nccl import mock_nccl

PATIENCE = 60  # seconds


def start(group, sent=(), received=(), **more):
    peer = 1 - dist.get_rank()
    parts = (dist.isend, sent), (dist.irecv, received)
    return dist.batch_isend_irecv(
        [dist.P2POp(kind, tensor, peer, group, **more) for kind, part in parts for tensor in part]
    )


def filled(value, count=3, dtype=torch.float32):
    return torch.full((count,), value, dtype=dtype, device=CARD)


def rules_of_one_rank(rank, size):
    with strict_card() as card, mock_nccl(card, PATIENCE):
        group = dist.new_group(backend="nccl")
        for words, wrong in [
            ("NCCL was given the host's", lambda: start(group, [torch.ones(3)])),
            ("NCCL was given the host's", lambda: dist.all_reduce(torch.ones(3), group=group)),
            ("gloo's point-to-point", lambda: start(None, [filled(1)])),
            ("gloo's point-to-point", lambda: dist.recv(filled(1), 1 - rank)),
            ("no tags", lambda: start(group, [filled(1)], tag=1)),
            ("no torch.int16", lambda: start(group, [filled(1, dtype=torch.int16)])),
            ("strides", lambda: start(group, [filled(1)[::2]])),
        ]:
            with pytest.raises(StrictError, match=words):
                wrong()

        with card.steady():
            received, summed = [filled(7), filled(7), filled(7)], filled(rank + 1)
            start(group, [filled(rank), filled(rank + 2)], received[:2])
            (request,) = start(group, [filled(rank + 4)], received[2:])
            early = torch.stack(received)
            request.wait()
            dist.all_reduce(summed, group=group)
        assert early.isnan().all() and summed.tolist() == [3, 3, 3]
        assert torch.stack(received)[:, 0].tolist() == [1 - rank, 3 - rank, 5 - rank]

        with pytest.raises(StrictError, match="with a timeout"), card.steady():
            start(group, [filled(1)], [filled(1)])[0].wait(dist.default_pg_timeout)
        for changed in range(2):
            tensors = filled(1), filled(2)
            (request,) = start(group, tensors[:1], tensors[1:])
            tensors[changed].zero_()
            with pytest.raises(StrictError, match="changed before"):
                request.wait()


def unequal_ends(rank, size, counts, dtypes):
    with strict_card() as card, mock_nccl(card, PATIENCE):
        tensors = [[filled(1, counts[rank], dtypes[rank])] for _ in range(2)]
        start(dist.new_group(backend="nccl"), *tensors)[0].wait()


def both_send_first(rank, size):
    """gloo itself would allow it, since all four are posted before any is waited for."""
    with strict_card() as card, mock_nccl(card, patience=0.5):
        group = dist.new_group(backend="nccl")
        for request in start(group, sent=[filled(1)]) + start(group, received=[filled(1)]):
            request.wait()


def never_waiting(rank, size):
    with strict_card() as card, mock_nccl(card, PATIENCE):
        start(dist.new_group(backend="nccl"), [filled(1)], [filled(1)])


def beginning_without_the_third(rank, size):
    with strict_card() as card, mock_nccl(card, PATIENCE):
        group = dist.new_group(backend="nccl")
        if rank < 2:
            start(group, [filled(1)], [filled(1)])[0].wait()
