"""What each rank checks in tests/distributed. A new process can import them from here."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tilesplat.codec import read_scene
from tilesplat.distributed import Shards
from tilesplat.distributed.comm import Communicator
from tilesplat.distributed.pages import make_pager
from tilesplat.distributed.partition import Partition
from tilesplat.distributed.shard import Shard
from tilesplat.raster import rasterization
from tilesplat.raster.cuda.kernels import CudaKernels
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.parameters import FIRST_MOMENT, MEAN, STATISTICS, Parameters
from tilesplat.splat.rendering.framing import frame_scene, look_at
from tilesplat.splat.train.densify.edit import Edit, apply_edit, highest

from support.cards import make_card
from support.scene_files import TENSORS, cameras_around, cloud
from support.training import disagreement


def assert_same_sharded_step(model, expected, step, fused, losses=(), slack=2e-3):
    """`model` takes the step that left one device with the parameters `expected`, and the outcome
    `fused`."""
    model.start(step, losses)
    [outcome] = model.outcomes(wait=True)
    assert outcome.loss == pytest.approx(fused.loss, rel=1e-4)
    assert outcome.custom_loss == pytest.approx(fused.custom_loss, rel=1e-4)
    assert disagreement(outcome.camera_stats.sums, fused.camera_stats.sums) < slack
    found = Parameters.joined(list(model.parameters().pieces()))
    order = torch.cdist(expected.values[:], found.values[:]).argmin(1)
    for fields in FIRST_MOMENT, STATISTICS:
        wanted = expected.state[fields]
        assert (found.state[fields][order] - wanted).norm() < slack * wanted.norm()


def draw(params, cameras, backend, degree, **options):
    """The picture with its alpha, and the gradients of a fixed random weighing of it."""
    leaves = {name: params[name].detach().clone().requires_grad_() for name in TENSORS}
    views = [camera.views(leaves["means"].device) for camera in cameras]
    leaves["viewmats"] = torch.cat([view.viewmats for view in views]).requires_grad_()
    leaves["backgrounds"] = leaves["sh"].new_tensor([[0.2, 0.5, 0.1]] * len(views)).requires_grad_()
    colors, alphas, meta = rasterization(
        *(leaves["means"], leaves["quats"], leaves["log_scales"].exp()),
        *(leaves["logit_opacities"].sigmoid(), leaves["sh"], leaves["viewmats"]),
        *(torch.cat([view.intrinsics for view in views]), cameras[0].width, cameras[0].height),
        sh_degree=degree,
        backgrounds=leaves["backgrounds"],
        absgrad=True,
        backend=backend,
        **options,
    )
    picture = torch.cat([colors, alphas], -1).cpu()
    picture.backward(torch.rand(picture.shape, generator=torch.Generator().manual_seed(0)))
    gradients = {name: leaf.grad.cpu() for name, leaf in leaves.items()}
    return picture.detach(), {**gradients, "absgrad": meta["means2d"].absgrad.sum(0).cpu()}


def assert_matches_one_process(
    shards, scene, mine, cameras, balance=True, slack=2e-3, device="cpu", **options
):
    whole = {name: getattr(scene, name) for name in TENSORS}
    params = {name: tensor[mine] for name, tensor in whole.items()} | {"ids": mine}
    params = {name: tensor.to(device) for name, tensor in params.items()}
    if balance:
        shards.balance(params)
    expected, wanted = draw(whole, cameras, "cpu", scene.sh_degree, **options)
    picture, gradients = draw(params, cameras, shards, scene.sh_degree, **options)
    assert expected.std() > 0.02
    assert (picture - expected).square().mean() < 1e-6  # 60 dB
    ids = params["ids"].cpu()
    for name, gradient in gradients.items():
        own = wanted[name] if name in ("viewmats", "backgrounds") else wanted[name][ids]
        error = (gradient - own).norm() / wanted[name].norm()
        # A cell blends on behind a pixel's stop, so a little less light reaches the background.
        assert error < slack * (5 if name == "backgrounds" else 1), (name, error)


def with_giants(count=600):
    scene = cloud(count, 2)
    scene.log_scales[:30] += 2.5  # across every plane
    scene.logit_opacities[:30] -= 2
    return scene


def composition(rank, size):
    scene, shards = with_giants(), Shards("cpu")
    mine, cameras = torch.arange(rank, len(scene), size), cameras_around(scene, 70, 45)
    assert_matches_one_process(shards, scene, mine, cameras[:2])
    assert_matches_one_process(shards, scene, mine, cameras[2:], render_mode="RGB+D")
    # From within a cell, and from the first plane, looking along it.
    cut = shards._partition.cuts[0]
    on_plane = torch.eye(3)[cut.axis].numpy() * cut.plane
    ahead, up = (torch.eye(3)[(cut.axis + turn) % 3].numpy() for turn in (1, 2))
    inside = look_at((0.3, 0.2, -0.4), (-1, 0, 1), (0, 1, 0), 1.4, 65, 33)
    along = look_at(on_plane, on_plane + ahead, up, 1.2, 65, 33)
    assert_matches_one_process(shards, scene, mine, [inside, along], rasterize_mode="antialiased")
    # Wherever the Gaussians happen to be: mixed up, out of view on one rank, and all on one.
    assert_matches_one_process(shards, scene, mine, cameras[:1], balance=False)
    behind = torch.from_numpy(inside.project(scene.means.numpy())[1] < 0)
    owners = torch.where(behind, 0, 1 + torch.arange(len(scene)) % (size - 1))
    assert behind.any()
    assert_matches_one_process(shards, scene, (owners == rank).nonzero()[:, 0], [inside], False)
    assert_matches_one_process(
        Shards("cpu"), scene, torch.arange(600 * (rank == 1)), [inside], False
    )


def under_other_defaults(rank, size):
    """torch's default number type and device belong to the user's program."""
    scene = with_giants(200)
    camera = cameras_around(scene, 70, 45)[0]
    mine = [getattr(scene, name)[rank::size] for name in ("means", "quats", "scales", "opacities")]
    matrices = camera.world_to_camera, camera.intrinsics
    views = [torch.tensor(matrix[None], dtype=torch.float32) for matrix in matrices]

    def drawn():
        colors = scene.sh[rank::size].clone().requires_grad_()
        shards = Shards("cpu")
        picture = rasterization(*mine, colors, *views, 70, 45, sh_degree=2, backend=shards)[0]
        picture.square().sum().backward()
        return picture.detach(), colors.grad

    expected = drawn()
    torch.set_default_dtype(torch.float64)
    with torch.device("meta"):
        found = drawn()
    assert expected[1].any() and all(map(torch.equal, found, expected))


def real_scene(rank, size, path):
    scene = read_scene(path)
    camera = frame_scene(scene).home.resized(320, 180)
    mine = torch.arange(rank, len(scene), size)
    assert_matches_one_process(Shards("cpu"), scene, mine, [camera], slack=1e-2)


def composition_on_a_card(rank, size):
    scene, shards = with_giants(300), Shards("cpu")
    shards._kernels = CudaKernels(make_card("emulator"))
    mine = torch.arange(rank, len(scene), size)
    assert_matches_one_process(shards, scene, mine, cameras_around(scene, 70, 45)[:1])


def optimizer_state_moves(rank, size):
    shards, means = Shards("cpu"), cloud(301, 0).means[rank::size].clone().requires_grad_()
    optimizer, params = torch.optim.Adam([means], lr=0), {"means": means}
    means.square().sum().backward()
    optimizer.step()
    shards.balance(params, [optimizer])
    assert optimizer.param_groups[0]["params"] == [params["means"]]
    torch.testing.assert_close(optimizer.state[params["means"]]["exp_avg"], 0.2 * params["means"])
    assert abs(len(params["means"]) - 301 / size) <= 2
    assert len(shards.gather(params["means"])) == (0 if rank else 301)


def by_counts(means, size):
    return Partition.of(means.numpy(), np.ones(len(means)), size)


def unbalanced_densification(rank, size, folder):
    """All that is worth splitting is in one corner."""
    scene = cloud(1001, 1)
    whole = Parameters.of(replace(scene, logit_opacities=scene.logit_opacities + 3), 1)
    absgrads = (scene.means[:, 0] > 0.3) * (1.01 ** torch.arange(1001.0))
    whole.state[STATISTICS] = torch.stack([absgrads, torch.ones(1001)], 1)
    for limit in None, 300:
        (pages := folder / f"{rank}-{limit}").mkdir()
        comm = Communicator(torch.device("cpu"))
        shard = Shard(comm, make_pager(CpuBackend(), limit, pages), 1)
        shard.receive(whole.rows()[rank::size])
        shard.rebalance(by_counts(scene.means, size))
        score, counts = shard.gather_column("absgrad_sum"), torch.tensor([len(shard)])
        counts, rows = torch.cat(comm.all_gather("", counts)).tolist(), []
        if rank == 0:
            rows = Edit(split=highest(score, 299)).to_rows(1001)[1].split(counts)
        shard.edit(["split"], rows)
        expected = apply_edit(whole, Edit(split=highest(absgrads, 299))).rows()
        shard.rebalance(by_counts(expected[:, MEAN], size))
        assert abs(len(shard) - 1300 / size) < 0.1 * 1300 / size
        tables = [shard.pager.read(page) for page in shard.pages]
        assert all(len(table) <= (limit or 1300) for table in tables)
        assert all((shard.partition.locate(table.values[MEAN]) == rank).all() for table in tables)
        rows = torch.cat(comm.all_gather("", Parameters.joined(tables).rows()))
        torch.testing.assert_close(rows[rows[:, 0].argsort()], expected[expected[:, 0].argsort()])


def degenerate(count=600):
    """A scene in which some Gaussians are nowhere, vast, tiny or flat, or have no rotation."""
    scene, values = with_giants(count), (torch.nan, torch.inf, -torch.inf, 1e30, -1e30, 80, -80)
    for index, value in enumerate(values):
        scene.means[40 + index, index % 3] = scene.log_scales[50 + index, index % 3] = value
        scene.log_scales[60 + index] = value / 8
        scene.logit_opacities[70 + index] = value
    scene.quats[80], scene.logit_opacities[50:70] = 0, -3
    return scene


def awkward_calls(rank, size):
    """Degenerate Gaussians, pictures with fewer tiles than ranks, and graphs that are kept, dropped
    or never made."""
    scene, shards = degenerate(), Shards("cpu")
    geometry = scene.means, scene.quats, scene.scales, scene.opacities

    def gradients(own, backend, width, height, channels):
        views = [camera.views() for camera in cameras_around(with_giants(), width, height)[:2]]
        lens = [torch.cat([getattr(v, name) for v in views]) for name in ("viewmats", "intrinsics")]
        colors = torch.rand(600, channels, generator=torch.Generator().manual_seed(0))
        *_, opacities, colors = leaves = [t[own].clone() for t in (*geometry, colors)]
        wanted, behind = (opacities.requires_grad_(), colors.requires_grad_()), torch.ones(channels)

        def drawn():
            options = {"backgrounds": behind, "backend": backend}
            return rasterization(*leaves, *lens, width, height, **options)[0]

        picture = drawn()
        behind.zero_()
        drawn()
        with torch.no_grad():
            drawn()
        first = torch.autograd.grad(picture.square().sum(), wanted, retain_graph=True)
        return picture.detach(), [*first, *torch.autograd.grad(picture.sum(), wanted)]

    mine = slice(rank, None, size)
    for shape in (70, 45, 3), (1, 1, 1), (33, 5, 19):
        expected, wanted = gradients(slice(None), "cpu", *shape)
        picture, found = gradients(mine, shards, *shape)
        torch.testing.assert_close(picture, expected, atol=2e-3, rtol=0)
        for ours, theirs in zip(found, wanted, strict=True):
            assert (ours - theirs[mine]).norm() < 1e-2 * theirs.norm(), shape
    assert len(shards._idle) == 4  # no more views than that were ever alive at once
