"""A training loop of your own, with your own loss and optimizer, on any number of devices.

    torchrun --nproc-per-node 4 examples/own_loop.py CAPTURE scene.ply

The lines that differ from a loop for one device are marked.
"""

import os
import sys

import torch

from tilesplat.codec import write_scene
from tilesplat.distributed import Shards
from tilesplat.raster import rasterization
from tilesplat.splat import Gaussians, load_capture

STEPS = 150
RATES = {"means": 2e-3, "quats": 1e-2, "log_scales": 3e-2, "logit_opacities": 5e-2, "sh": 3e-2}


def join_ranks(device: torch.device) -> None:
    one_machine = os.environ.get("LOCAL_WORLD_SIZE") == os.environ.get("WORLD_SIZE")
    if one_machine and sys.platform == "linux":  # or the ranks listen on the network
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    if device.type == "cuda":
        torch.cuda.set_device(device)  # NCCL works on the current device
        torch.distributed.init_process_group(backend="nccl", device_id=device)
    else:
        torch.distributed.init_process_group(backend="gloo")


def main(capture_path: str, scene_path: str) -> None:
    gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if gpu else "cpu")
    join_ranks(device)  # changed
    shards = Shards(device)  # changed

    capture = load_capture(capture_path)
    points = torch.tensor(capture.points)[shards.rank :: shards.size]  # changed: any share will do
    count, size = len(points), float(capture.points.std()) / 20
    first = {
        "means": points,
        "quats": torch.eye(1, 4).repeat(count, 1),
        "log_scales": torch.tensor([1.0, 0.9, 0.8]).mul(size).log().repeat(count, 1),
        "logit_opacities": torch.zeros(count),
        "sh": torch.zeros(count, 1, 3),
    }
    params = {name: tensor.to(device, copy=True).requires_grad_() for name, tensor in first.items()}
    optimizer = torch.optim.Adam([{"params": [params[n]], "lr": rate} for n, rate in RATES.items()])

    for step in range(STEPS):
        if step % 50 == 0:
            shards.balance(params, [optimizer])  # changed
        view = capture.views[step % len(capture.views)]
        scene, camera = Gaussians(**params), view.camera
        viewmats, lenses = (
            torch.tensor(matrix[None], dtype=torch.float32, device=device)
            for matrix in (camera.world_to_camera, camera.intrinsics)
        )
        colors, _, _ = rasterization(
            *(scene.means, scene.quats, scene.scales, scene.opacities, scene.sh),
            *(viewmats, lenses, camera.width, camera.height),
            sh_degree=0,
            backend=shards,  # changed
        )
        photo = torch.tensor(view.pixels[..., :3], device=device) / 255
        loss = (colors[0] - photo).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    whole = Gaussians(**{name: shards.gather(tensor) for name, tensor in params.items()})  # changed
    if shards.rank == 0:
        write_scene(scene_path, whole)
        print(f"{scene_path}: {len(whole):,} Gaussians, loss {loss.item():.5f}")
    torch.distributed.destroy_process_group()  # never in a `finally`: it waits for every rank


if __name__ == "__main__":
    main(*sys.argv[1:])
