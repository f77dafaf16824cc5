"""`python -m support.cluster_script CAPTURE`: a user's script, on one rank of torchrun."""

import sys

from tilesplat.distributed import Cluster
from tilesplat.splat import InputError, Settings, Trainer, load_capture

if __name__ == "__main__":
    with Cluster(backend="cpu") as cluster:
        settings = Settings(steps=4, max_gaussians=300)
        losses = [lambda picture, view: picture.alpha.mean()]
        trainer = Trainer(load_capture(sys.argv[1]), settings, losses=losses, backend=cluster)
        assert len(list(trainer.steps())) == 4
        print(f"trained on {len(trainer.model.figures()['gaussians'])} ranks")
    try:
        Cluster(backend="cpu").start()
    except InputError as error:
        print(error.remedy)
