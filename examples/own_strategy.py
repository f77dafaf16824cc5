"""Trains with a densification strategy of one's own: the rule of the original 3DGS paper, which
clones small Gaussians and splits large ones, fitted to the budget's number of Gaussians.

    python examples/own_strategy.py CAPTURE scene.ply [STEPS]

The same class works on the CPU, on a GPU, and on a scene that several workers share.
"""

import sys

from tilesplat.codec import write_scene
from tilesplat.splat import Densifier, Round, Settings, Strategy, Trainer, evaluate, load_capture

MIN_OPACITY = 0.03
CLONED_SHARE = 0.2  # of the new Gaussians


class CloneAndSplit(Strategy):
    def densify(self, gaussians: Densifier, now: Round) -> None:
        gaussians.remove(gaussians.opacities < MIN_OPACITY)

        mean_gradient = gaussians.absgrad_sum / gaussians.visible_count.clamp_min(1)
        sizes = gaussians.scales.amax(1)
        is_small = sizes < sizes.median()

        # Each operation takes the best by a score. `count` follows the operations so far, while
        # the tensors keep their rows until this method returns.
        wanted = now.target_count - gaussians.count
        gaussians.duplicate(mean_gradient * is_small, round(CLONED_SHARE * wanted))
        gaussians.split(mean_gradient * ~is_small, now.target_count - gaussians.count)


def main(capture_path: str, output: str, steps: str = "2000") -> None:
    capture = load_capture(capture_path, max_side=512, hold_out=True)
    trainer = Trainer(capture, Settings(steps=int(steps)), strategy=CloneAndSplit())
    for progress in trainer.steps():
        if progress.step % 100 == 0:
            print(f"step {progress.step}: {progress.gaussians:,} Gaussians")
    scene = trainer.scene()
    write_scene(output, scene)
    print(f"held-out PSNR: {evaluate(scene, capture.held_out_views).psnr:.2f} dB")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
