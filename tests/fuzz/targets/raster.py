"""The rasterizer's and the training step's inputs, on the CPU and through the CUDA sources."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from tilesplat.raster import rasterization
from tilesplat.raster.backends import NativeRasterizer
from tilesplat.raster.cpu.kernels import CpuKernels
from tilesplat.raster.cpu.machine import make_machine
from tilesplat.raster.cpu.triangles import draw_triangles
from tilesplat.raster.cuda.kernels import CudaKernels
from tilesplat.raster.gsplat_call import RENDER_MODES
from tilesplat.raster.records import Options
from tilesplat.splat import Camera, View
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.cuda.backend import CudaBackend
from tilesplat.splat.backends.parameters import Parameters
from tilesplat.splat.backends.selfcheck import GAIN, RATES, run_step
from tilesplat.splat.backends.step import Step, Target
from tilesplat.splat.rendering.renderer import Renderer

from .. import harms
from ..case import RefusedError, Subject
from ..scenery import COUNTS, HOME, assert_finite, harmed, hostile_scene, scene_arrays
from emulator import build
from emulator.device import Emulator
from support.training import SURFACE

SIDES = 1, 2, 3, 5, 8, 15, 17, 31, 33, 65
GAUSSIANS = "means", "quats", "scales", "opacities", "colors"


def cpu_kernels(random):
    return CpuKernels(make_machine(threads=2) if random.random() < 0.1 else None)


def cuda_kernels(random):
    return CudaKernels(Emulator())


def size(random):
    width, height = random.choice(SIDES), random.choice(SIDES)
    return random.choice([(width, height)] * 30 + [(2049, 1), (1, 2049)])


def camera(random):
    """Now and then it is no camera at all."""
    sized = HOME.resized(*size(random))
    parts = [sized.world_to_camera, np.array([sized.fx, sized.fy, sized.cx, sized.cy])]
    pose, lens = harmed(parts, random) if random.random() < 0.3 else parts
    pose, lens = (part.clip(-3e38, 3e38) for part in (pose, lens))
    return Camera(pose, *lens.tolist(), sized.width, sized.height)


def call_arguments(random):
    noise, count = np.random.default_rng(random.getrandbits(32)), random.choice([*COUNTS, 1100])
    cameras, degree = random.choice([1, 1, 2]), random.choice([None, None, 0, 1, 2, 3, 4])
    means, quats, log_scales, logits, colors = scene_arrays(
        noise, count, random.choice([degree or 0, 4])
    )
    if degree is None:
        colors = noise.random((count, random.choice([1, 2, 3, 3, 4, 7, 8, 9, 33])), np.float32)
    colors = random.choice([colors, colors, np.stack([colors] * cameras)])
    arrays = harmed([means, quats, np.exp(log_scales), 1 / (1 + np.exp(-logits)), colors], random)
    arguments = dict(zip(GAUSSIANS, map(torch.from_numpy, arrays), strict=True))
    views = [camera(random).views() for _ in range(cameras)]
    arguments |= {"width": views[0].width, "height": views[0].height, "sh_degree": degree}
    arguments["viewmats"] = torch.cat([view.viewmats for view in views])
    arguments["Ks"] = torch.cat([view.intrinsics for view in views])
    arguments["backgrounds"] = random.choice([None, torch.ones(cameras, colors.shape[-1])])
    for name in "near_plane", "far_plane", "eps2d":
        if random.random() < 0.1:
            arguments[name] = random.choice([x for x in harms.FLOATS if x >= 0])
    arguments["render_mode"] = random.choice(RENDER_MODES + ("RGB",) * 3)
    arguments["rasterize_mode"] = random.choice(["classic", "antialiased"])
    return arguments | {"absgrad": random.random() < 0.3, "packed": random.random() < 0.2}


def laid_out_otherwise(tensor, random):
    """The same values."""
    match random.randrange(5):
        case 0:
            return torch.stack([tensor, tensor], -1)[..., 1]
        case 1:
            return tensor.transpose(0, -1).contiguous().transpose(0, -1)
        case 2:  # not aligned
            return torch.cat([tensor.new_zeros(1), tensor.ravel()])[1:].view(tensor.shape)
        case 3:
            return tensor.double()
    return tensor


def malformed(value, random):
    if not isinstance(value, torch.Tensor):
        return random.choice([-1, 0, 5, 2**15 + 1, 2**31, 2**64, 1.5, None, "RGB", np.nan])
    shapes = value[1:], value[..., 1:], value[..., :0], value[:0], value[None], value.ravel()
    kinds = torch.int32, torch.bool, torch.float16, torch.bfloat16, torch.complex64
    others = value.sum(), value[..., None], value.numpy(), value.tolist(), None
    return random.choice([*shapes, *map(value.to, kinds), *others])


def use_call(kernels_for, folder, random):
    arguments, backend = call_arguments(random), NativeRasterizer(kernels_for(random))
    if random.random() < 0.15:
        name = random.choice(list(arguments))
        try:
            rasterization(**arguments | {name: malformed(arguments[name], random)}, backend=backend)
        except (ValueError, TypeError) as error:
            raise RefusedError(str(error)) from error
        return
    colors, alphas, _ = rasterization(**arguments, backend=backend)
    assert alphas.shape == (len(arguments["Ks"]), arguments["height"], arguments["width"], 1)
    assert ((alphas >= 0) & (alphas <= 1)).all()
    if arguments["render_mode"] == "RGB" and (arguments["colors"].abs() < 1e30).all():
        assert_finite(colors if arguments["viewmats"].det().sub(1).abs().max() < 0.1 else 0)

    tensors = {name: value for name, value in arguments.items() if torch.is_tensor(value)}
    tensors = {name: laid_out_otherwise(value, random) for name, value in tensors.items()}
    leaves = [tensors[name].requires_grad_() for name in (*GAUSSIANS[:4], "viewmats")]
    again, alphas, meta = rasterization(**arguments | tensors, backend=backend)
    assert again.float().allclose(colors, 1e-5, 1e-5, equal_nan=True)
    upstream = harmed([np.ones(again.shape, np.float32)], random)[0]
    extras = meta["conics"].sum() + meta["depths"].sum() if random.random() < 0.2 else 0
    ((again * torch.from_numpy(upstream)).sum() + alphas.sum() + extras).backward()
    assert all(leaf.grad.shape == leaf.shape for leaf in leaves)


def use_renderer(backend_for, folder, random):
    scene, view = hostile_scene(random), camera(random)
    renderer = Renderer(scene, backend_for(random))
    left = renderer.draw(view, depth=random.random() < 0.5).transmittance
    assert ((left >= 0) & (left <= 1)).all()
    assert renderer.median_depth(view).shape == left.shape


def use_triangles(folder, random):
    noise, count = np.random.default_rng(random.getrandbits(32)), random.choice(COUNTS)
    vertices = noise.normal(size=(count, 3)).astype(np.float32) * random.choice([1, 9])
    faces = noise.integers(max(count, 1), size=(random.choice(COUNTS), 3), dtype=np.int32)
    projection = HOME.intrinsics @ HOME.world_to_camera[:3]
    near = random.choice([0.01] * 20 + [x for x in harms.FLOATS if x > 0])
    found = draw_triangles(*harmed([vertices, faces, projection], random), size(random), near)
    assert ((found.faces >= -1) & (found.faces < len(faces))).all()
    assert not np.isnan(found.depths).any()


def use_step(backend_for, folder, random):
    """Whatever the Gaussians and the camera are, no step makes a finite Gaussian otherwise."""
    scene, noise = hostile_scene(random, COUNTS[1:]), np.random.default_rng(random.getrandbits(32))
    table, backend = Parameters.of(scene, random.randrange(4)), backend_for(random)
    sound = table.values[:].abs().amax(1) < 1e30
    for _ in range(2):
        lens = camera(random)
        shape = lens.height, lens.width
        pixels = noise.integers(256, size=(*shape, random.choice([3, 4])), dtype=np.uint8)
        mask = random.choice(
            [None, (noise.random(shape) < random.choice([0, 0.7])) * np.uint8(255)]
        )
        target = Target(View("noise", Path(), lens, pixels, mask), lens)
        options = Options(antialiased=random.random() < 0.5)
        step = Step(target, (0.2, 0.5, 0.7), options, table.sh_degree, 0.2, RATES, statistics=True)
        more = random.choice([{}, {"gain": GAIN, "measure": True}, {"surface": SURFACE}])
        losses = random.choice(
            [[], [lambda picture, view: picture.depth.nan_to_num().tanh().mean()]]
        )
        run_step(backend, table, replace(step, **more), losses)
        assert_finite(table.values[:][sound])


def cpu_backend(random):
    return CpuBackend(cpu_kernels(random).machine)


def cuda_backend(random):
    kernels = cuda_kernels(random)
    return CudaBackend(kernels.card, kernels)


SUBJECTS = (
    Subject("call", None, partial(use_call, cpu_kernels), share=4, quick=40),
    Subject("renderer", None, partial(use_renderer, cpu_backend), quick=20),
    Subject("triangles", None, use_triangles, share=0.5, quick=40),
    Subject("step", None, partial(use_step, cpu_backend), share=2),
)
if build.COMPILER:
    SUBJECTS += (
        Subject("cuda-call", None, partial(use_call, cuda_kernels), share=1.2, quick=0),
        Subject("cuda-renderer", None, partial(use_renderer, cuda_backend), share=0.5, quick=0),
        Subject("cuda-step", None, partial(use_step, lambda _: CudaBackend(Emulator())), quick=0),
    )
