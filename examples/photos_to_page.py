"""Turns a folder of photos, or a video, into a web page: solves the poses, trains a scene, and
publishes it with the player.

    python examples/photos_to_page.py PHOTOS FOLDER [STEPS]

It needs the extra `poses`. Upload FOLDER/page to any static web host. Run again on the same photos,
it reuses their poses and replaces the page.
"""

import sys
from pathlib import Path

from tilesplat.splat import Settings, Trainer, load_capture, solve_poses
from tilesplat.viewer import publish


def main(photos: str, folder: str, steps: str = "3000") -> None:
    solved = solve_poses(photos, Path(folder, "solved-capture"))
    print(f"Poses: {solved.summary()}")
    for note in solved.notes:  # what was skipped, and any doubt about the poses
        print(note, note.remedy)

    trainer = Trainer(load_capture(solved, max_side=1024), Settings(steps=int(steps)))
    for progress in trainer.steps():
        if progress.step % 500 == 0:
            print(f"Step {progress.step}: {progress.seconds_left:.0f} s left")

    # The cameras tell the compressor which Gaussians matter most, and the player where to start.
    page = Path(folder, "page")
    title = Path(photos).resolve().stem
    publish(trainer.scene(), page, cameras=trainer.views(), title=title, overwrite=True)
    print(f"Published to {page}")


if __name__ == "__main__":
    main(*sys.argv[1:])
