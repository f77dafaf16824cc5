"""Each of the mocked NCCL's rules can fail."""

import pytest
import torch

from support import nccl_checks
from support.cards import NEEDS_EMULATOR
from support.ranks import on_ranks

pytestmark = NEEDS_EMULATOR
FLOATS = torch.float32, torch.float32


def test_tensors_are_the_cards_and_belong_to_nccl_until_the_wait(tmp_path):
    on_ranks(2, tmp_path, nccl_checks.rules_of_one_rank)


@pytest.mark.parametrize(
    ("size", "case", "words"),
    [
        (2, (nccl_checks.unequal_ends, (3, 4), FLOATS), "where this one has . of torch.float32"),
        (2, (nccl_checks.unequal_ends, (3, 3), (torch.float32, torch.int32)), "3 of torch.int32"),
        (2, (nccl_checks.both_send_first,), "wait for each other for ever"),
        (2, (nccl_checks.never_waiting,), "never waited for"),
        (3, (nccl_checks.beginning_without_the_third,), "needs all the ranks"),
    ],
)
def test_ranks_that_disagree_fail(size, case, words, tmp_path):
    with pytest.raises(AssertionError, match=f"StrictError: .*{words}"):
        on_ranks(size, tmp_path, *case)
