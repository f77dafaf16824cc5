"""`python -m gpu.emulated ARGUMENTS`: `tilesplat`, on the emulator and at small sizes."""

import pytest

from tilesplat.scripts import cli
from tilesplat.scripts.bench import suite
from tilesplat.scripts.bench.gpu.subjects import Plan

from support.cards import install_card, make_card

SMALL_PLAN = Plan(counts=(300,), sizes=((48, 32),), cameras=1, rounds=1, video=(100, 2))

if __name__ == "__main__":
    with pytest.MonkeyPatch.context() as patch:
        install_card(patch, make_card("emulator", checked=False))
        patch.setattr(suite, "GPU_PLAN", SMALL_PLAN)
        patch.setattr(suite, "_peer", lambda: None)
        cli.main()
