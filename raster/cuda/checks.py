"""Self-checks that compare each family of the rasterizer's kernels with the CPU's, on small fixed
scenes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import rows as layout
from ..cpu.kernels import CpuKernels
from ..native import BlendedView, Kernels, NativeProjection, Viewpoint
from ..records import Options, Splats, Views
from ..selfcheck import MAX_GRADIENT_ERROR, random_scene
from . import kernel_table
from .checked import Check, expect_close
from .device import Device
from .exchange_checks import check_halos, check_layers
from .kernel_table import Techniques
from .kernels import CudaKernels
from .random_packed import random_packed

# A card divides and takes roots to 2 ulp, and adds in any order. That alone is a millionth, but it
# tips a few terms over the blend's thresholds.
PICTURE_TOLERANCE = 1e-3
# In a crowd there are more such terms, and errors of 4 ulp have moved a gradient by 0.15%.
CROWD_GRADIENT_TOLERANCE = 1e-2
# Rounding also moves a cell's wall past a Gaussian at a few pixels, which gain or lose it whole.
CLIPPED_TOLERANCE = 2e-2
MEDIANS_TOLERANCE = 5e-3  # of the pixels

_CROWD, _CROWD_SIZE = 8000, (72, 40)  # more than one macro-tile each way
_HAZE_END, _HAZE_OPACITY = 1.2, 0.03  # a tenth of the crowd lies behind it
_FEW, _FEW_SIZE = 300, (40, 24)  # more than one block of threads
_WIDE_SIZE = 136, 40  # three macro-tiles, so that some Gaussians are binned by their ellipses
_PLAIN, _ANTIALIASED = Options(), Options(antialiased=True)


class _Blended(NamedTuple):
    image: Tensor
    transmittance: Tensor
    view: BlendedView


def check_projection(card: Device, sh_degree: int | None) -> None:
    for splats, views, options in _projection_cases(sh_degree):
        found, expected = [], []
        for kernels, results in (CudaKernels(card), found), (CpuKernels(), expected):
            projection = NativeProjection(kernels, splats, views, options)
            blended = _blend(kernels, projection.rows[0], projection.boxes[0], views, 3)
            results += [*vars(projection.footprints).values(), blended.image]
        names = "centres", "conics", "opacities", "depths", "radii", "picture"
        for name, ours, theirs in zip(names, found, expected, strict=True):
            expect_close(f"the {name}", ours, theirs, PICTURE_TOLERANCE)
    if sh_degree is not None:  # without gradients it is one replay, whose blend writes the alpha
        splats, views = _few(sh_degree)
        _, image, alphas = CudaKernels(card).draw(splats, views, _PLAIN, None)
        projection = NativeProjection(CpuKernels(), splats, views, _PLAIN)
        picture = projection.blend(projection.footprints.means2d, None, None)
        expect_close("the picture", image, picture.color, PICTURE_TOLERANCE)
        expect_close("the alpha", alphas, 1 - picture.transmittance, PICTURE_TOLERANCE)


def check_projection_backward(card: Device, sh_degree: int | None) -> None:
    for splats, views, options in _projection_cases(sh_degree):
        v_rows = _row_gradients(CpuKernels(), splats, views, options, None)[0]
        found, expected = (
            _gaussian_gradients(kernels, splats, views, options, v_rows)
            for kernels in (CudaKernels(card), CpuKernels())
        )
        for name, gradient in expected.items():
            expect_close(f"the gradient of the {name}", found[name], gradient, MAX_GRADIENT_ERROR)


def check_drawing(card: Device, techniques: Techniques, channels: int, clipped: bool) -> None:
    kernels = CudaKernels(card, techniques)
    _compare_pictures(kernels, *_crowd(channels, clipped))
    if not clipped:
        _compare_pictures(kernels, *_few(None, channels, _WIDE_SIZE), None)


def _compare_pictures(ours: Kernels, splats: Splats, views: Views, cell: np.ndarray | None) -> None:
    channels = splats.channels

    def draw(kernels: Kernels) -> _Blended:
        projection = NativeProjection(kernels, splats, views, _PLAIN)
        return _blend(kernels, projection.rows[0], projection.boxes[0], views, channels, cell)

    found, expected = draw(ours), draw(CpuKernels())
    tolerance = PICTURE_TOLERANCE if cell is None else CLIPPED_TOLERANCE
    expect_close("the picture", found.image, expected.image, tolerance)
    expect_close("the alpha", 1 - found.transmittance, 1 - expected.transmittance, tolerance)


def check_backward(card: Device, techniques: Techniques, channels: int, clipped: bool) -> None:
    kernels = CudaKernels(card, techniques)
    if clipped:
        _compare_row_gradients(kernels, *_crowd(channels, clipped), CLIPPED_TOLERANCE)
    else:
        _compare_row_gradients(kernels, *_few(None, channels), None, MAX_GRADIENT_ERROR)
        _compare_row_gradients(kernels, *_crowd(channels, clipped), CROWD_GRADIENT_TOLERANCE)


def _compare_row_gradients(
    kernels: Kernels, splats: Splats, views: Views, cell: np.ndarray | None, tolerance: float
) -> None:
    found, expected = (
        _row_gradients(k, splats, views, _PLAIN, cell) for k in (kernels, CpuKernels())
    )
    # By the logarithm, or a faint Gaussian's term at the threshold would count as a whole pixel's.
    for v_rows in *found, *expected:
        v_rows[: len(splats.means), layout.OPACITY] *= splats.opacities.to(v_rows)
    colors = slice(layout.HEAD, layout.HEAD + splats.channels)
    parts = {"centres": layout.CENTRE, "shapes": layout.SHAPE, "opacities": layout.OPACITY}
    for ours, theirs in zip(found, expected, strict=True):
        for name, part in {**parts, "colours": colors}.items():
            expect_close(f"the gradient of the {name}", ours[:, part], theirs[:, part], tolerance)
    ours, theirs = found[0][:, layout.ABSGRAD], expected[0][:, layout.ABSGRAD]
    expect_close("the absolute gradient", ours, theirs, tolerance)


def check_medians(card: Device, techniques: Techniques) -> None:
    splats, views, _ = _crowd(1, clipped=False)

    def medians(kernels: Kernels) -> Tensor:
        projection = NativeProjection(kernels, splats, views, _PLAIN)
        found = projection.rows.new_full((views.height, views.width), -2, dtype=torch.int32)
        kernels.find_medians(projection.rows[0], projection.boxes[0], found)
        return found.cpu()

    wrong = (medians(CudaKernels(card, techniques)) != medians(CpuKernels())).float().mean().item()
    if wrong > MEDIANS_TOLERANCE:
        raise RuntimeError(f"it finds another Gaussian at {wrong:.1%} of the pixels")


def check_packed(card: Device, sh_degree: int) -> None:
    packed, views = random_packed(_FEW, sh_degree), _few(None)[1]

    def draw(kernels: Kernels, options: Options) -> Tensor:
        padded, new = layout.round_up(packed.count), packed.means.to(kernels.device).new_zeros
        rows, boxes = new(padded, layout.row_floats(3)), new(kernels.box_fields, padded)
        viewpoint = _viewpoint(kernels, views, options, sh_degree)
        kernels.project_packed(packed.to(kernels.device), viewpoint, rows, boxes)
        return _blend(kernels, rows, boxes, views, 3).image

    for options in _PLAIN, _ANTIALIASED:
        found, expected = draw(CudaKernels(card), options), draw(CpuKernels(), options)
        expect_close("the picture", found, expected, PICTURE_TOLERANCE)


RASTER_CHECKS: dict[str, Check] = {
    kernel_table.PROJECTION: check_projection,
    kernel_table.PROJECTION_BACKWARD: check_projection_backward,
    kernel_table.DRAWING: check_drawing,
    kernel_table.BACKWARD: check_backward,
    kernel_table.MEDIANS: check_medians,
    kernel_table.PACKED: check_packed,
    kernel_table.HALOS: check_halos,
    kernel_table.LAYERS: check_layers,
}


def _noise(*shape: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")


def _few(
    sh_degree: int | None, channels: int = 3, size: tuple[int, int] = _FEW_SIZE
) -> tuple[Splats, Views]:
    splats, views = random_scene(_FEW, size, sh_degree=sh_degree or 0)
    if sh_degree is None:
        splats = replace(splats, colors=_noise(1, _FEW, channels), sh_degree=None)
    return splats, views


def _projection_cases(sh_degree: int | None) -> list[tuple[Splats, Views, Options]]:
    """The second has an unused harmonic, so that its rows cannot be copied 16 bytes at a time."""
    splats, views = _few(sh_degree)
    longer = torch.nn.functional.pad(splats.colors, (0, 0, 0, int(sh_degree is not None)), value=1)
    return [(splats, views, _PLAIN), (replace(splats, colors=longer), views, _ANTIALIASED)]


def _crowd(channels: int, clipped: bool) -> tuple[Splats, Views, np.ndarray | None]:
    """Returns a haze so thin that light crosses several batches of it, before solid Gaussians at
    which some pixels stop. So every kernel of the blend shows in the picture."""
    splats, views = random_scene(_CROWD, _CROWD_SIZE, sh_degree=0)
    means = 0.6 * splats.means
    hazy = means @ views.viewmats[0, 2, :3] < _HAZE_END
    scales = splats.scales * (2 - 1.5 * hazy.float()[:, None])
    opacities = splats.opacities * (1 - (1 - _HAZE_OPACITY) * hazy.float())
    splats = Splats(means, splats.quats, scales, opacities, _noise(1, _CROWD, channels))
    if not clipped:
        return splats, views, None
    viewmat, lens = views.viewmats[0].double().numpy(), views.intrinsics[0].double().numpy()
    to_world = viewmat[:3, :3].T
    box = np.array([[-np.inf, -0.7, -0.9], [2.3, np.inf, 2.1]])  # rays enter it in the haze
    cell = layout.cell_floats(to_world @ np.linalg.inv(lens), -to_world @ viewmat[:3, 3], box)
    return splats, views, cell


def _viewpoint(kernels: Kernels, views: Views, options: Options, degree: int | None) -> Viewpoint:
    camera = views.viewmats[0].to(kernels.device), views.intrinsics[0].to(kernels.device)
    return Viewpoint(*camera, layout.camera_constants(views.width, views.height, options), degree)


def _blend(
    kernels: Kernels,
    rows: Tensor,
    boxes: Tensor,
    views: Views,
    channels: int,
    cell: np.ndarray | None = None,
) -> _Blended:
    image, light = (rows.new_full((views.height, views.width, n), torch.nan) for n in (channels, 1))
    background = _noise(channels).to(kernels.device)
    return _Blended(
        image, light, kernels.blend(rows, boxes, background, (image, light), True, cell)
    )


def _row_gradients(
    kernels: Kernels, splats: Splats, views: Views, options: Options, cell: np.ndarray | None
) -> list[Tensor]:
    """Returns the gradients of a squared distance from noise, with and without absgrad."""
    projection, channels = NativeProjection(kernels, splats, views, options), splats.channels
    rows = projection.rows[0]
    blended = _blend(kernels, rows, projection.boxes[0], views, channels, cell)
    target = _noise(views.height, views.width, channels + 1).to(kernels.device)
    v_pictures = blended.image - target[..., :-1], blended.transmittance - target[..., -1:]
    gradients = [torch.zeros_like(rows), torch.zeros_like(rows)]
    for absgrad, v_rows in zip((True, False), gradients, strict=True):
        blended.view.backward(*v_pictures, absgrad, v_rows)
    return gradients


def _gaussian_gradients(
    kernels: Kernels, splats: Splats, views: Views, options: Options, v_rows: Tensor
) -> dict[str, Tensor]:
    given = {name: getattr(splats, name) for name in ("means", "quats", "scales", "opacities")}
    if splats.sh_degree is not None:
        given["harmonics"] = splats.colors[0]
    arrays = {name: tensor.to(kernels.device) for name, tensor in given.items()}
    gradients = {name: torch.zeros_like(tensor) for name, tensor in arrays.items()}
    v_pose, no_harmonics = arrays["means"].new_zeros(layout.POSE_FLOATS), [None] * (5 - len(given))
    kernels.project_backward(
        [*arrays.values(), *no_harmonics],
        _viewpoint(kernels, views, options, splats.sh_degree),
        v_rows.to(kernels.device),
        NativeProjection(kernels, splats, views, options).boxes[0],
        [*gradients.values(), *no_harmonics],
        v_pose,
    )
    return {**gradients, "camera": v_pose}
