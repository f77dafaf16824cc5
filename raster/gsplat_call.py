"""gsplat's `rasterization`, as an adapter over the back ends."""

import functools
import operator
import weakref
from typing import Any

import torch
from torch import Tensor

from .backends import NativeRasterizer, find_rasterizer
from .cuda.kernels import CudaKernels
from .native import wants_gradient
from .records import (
    MAX_IMAGE_SIDE,
    MAX_SH_DEGREE,
    AbsgradSink,
    Footprints,
    Options,
    Rasterizer,
    Splats,
    Views,
)

RENDER_MODES = ("RGB", "D", "ED", "RGB+D", "RGB+ED")

# `1 - tensor` takes a slow path through Python.
_ONE = torch.ones((), dtype=torch.float32, device="cpu")
_SPEED_ONLY = ("tile_size", "channel_chunk", "segmented")
_ONLY_AT_DEFAULT = {
    "radius_clip": 0.0,
    "sparse_grad": False,
    "distributed": False,
    "camera_model": "pinhole",
    "covars": None,
    "with_ut": False,
    "with_eval3d": False,
    "radial_coeffs": None,
    "tangential_coeffs": None,
    "thin_prism_coeffs": None,
    "ftheta_coeffs": None,
    "rolling_shutter": "GLOBAL",
    "viewmats_rs": None,
    # These are from gsplat's main branch, after 1.5.3.
    "return_normals": False,
    "global_z_order": True,
    "rays": None,
    "lidar_coeffs": None,
    "external_distortion_coeffs": None,
    "ut_params": None,
    "extra_signals": None,
    "extra_signals_sh_degree": None,
    "renderer_config": None,
}


def rasterization(
    means: Tensor,  # [N, 3]
    quats: Tensor,  # [N, 4]
    scales: Tensor,  # [N, 3]
    opacities: Tensor,  # [N]
    colors: Tensor,  # [(C,) N, D], or [(C,) N, K, 3] with sh_degree
    viewmats: Tensor,  # [C, 4, 4]
    Ks: Tensor,  # [C, 3, 3]
    width: int,
    height: int,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    *,
    eps2d: float = 0.3,
    sh_degree: int | None = None,
    backgrounds: Tensor | None = None,  # [C, D]
    render_mode: str = "RGB",
    rasterize_mode: str = "classic",
    absgrad: bool = False,
    backend: str | Rasterizer = "auto",
    packed: bool = False,
    **gsplat_arguments: Any,
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Draws Gaussians from C cameras: colours [C, H, W, D], alphas [C, H, W, 1], and `meta`.

    Arguments and results are those of gsplat 1.5.3. See docs/api.md.
    """
    _check_gsplat_arguments(gsplat_arguments)
    _check_choice("render_mode", render_mode, RENDER_MODES)
    _check_choice("rasterize_mode", rasterize_mode, ("classic", "antialiased"))
    if not (near_plane >= 0 and eps2d >= 0):
        raise ValueError(f"near_plane ({near_plane}) and eps2d ({eps2d}) must not be negative")
    views = _checked_views(viewmats, Ks, width, height)
    cameras = viewmats.shape[0]
    _check_shape("means", means, ("N", 3))
    count = means.shape[0]
    for name, tensor, tail in ("quats", quats, (4,)), ("scales", scales, (3,)):
        _check_shape(name, tensor, (count, *tail))
    _check_shape("opacities", opacities, (count,))
    sh_degree = None if sh_degree is None else operator.index(sh_degree)
    colors = _checked_colors(colors, sh_degree, cameras, count)

    if not render_mode.startswith("RGB"):
        colors, sh_degree, backgrounds = means.new_zeros(1, count, 0), None, None
    splats = Splats(means, quats, scales, opacities, colors, sh_degree)
    antialiased, depth = rasterize_mode == "antialiased", render_mode != "RGB"
    options = Options(near_plane, far_plane, eps2d, antialiased, depth)
    if backgrounds is not None:
        backgrounds = (
            backgrounds.expand(cameras, -1) if getattr(backgrounds, "ndim", 0) == 1 else backgrounds
        )
        _check_shape("backgrounds", backgrounds, (cameras, splats.channels))
        backgrounds = torch.nn.functional.pad(backgrounds, (0, int(depth)))

    backend = find_rasterizer(backend, means.device)
    kernels = backend.kernels if isinstance(backend, NativeRasterizer) else None
    if (
        isinstance(kernels, CudaKernels)
        and sh_degree is not None
        and not wants_gradient(means, quats, scales, opacities, colors, viewmats, backgrounds)
    ):
        footprints, image, alphas = kernels.draw(splats, views, options, backgrounds)
        meta, _ = _meta(footprints, views, means, packed)
    else:
        projection = backend(splats, views, options)
        meta, means2d = _meta(projection.footprints, views, means, packed)
        picture = projection.blend(means2d, backgrounds, _absgrad_sink(meta) if absgrad else None)
        image, alphas = picture.color, _ONE - picture.transmittance

    if render_mode.endswith("ED"):
        image = torch.cat([image[..., :-1], image[..., -1:] / alphas.clamp_min(1e-10)], -1)
    if not _alike(image, means):
        image, alphas = image.to(means), alphas.to(means)
    return image, alphas, meta


def _alike(a: Tensor, b: Tensor) -> bool:
    return a.dtype is b.dtype and a.device == b.device


def _meta(
    footprints: Footprints, views: Views, like: Tensor, packed: bool
) -> tuple[dict[str, Any], Tensor]:
    """Returns `meta`, and the centres to blend, whose gradient passes through meta["means2d"]."""
    fields = vars(footprints)
    if not _alike(footprints.means2d, like):
        fields = {
            k: v.to(like if v.is_floating_point() else like.device) for k, v in fields.items()
        }
    means2d = fields["means2d"]
    camera_ids = gaussian_ids = batch_ids = None
    if packed:
        camera_ids, gaussian_ids = visible = fields["radii"][..., 0].nonzero(as_tuple=True)
        batch_ids = torch.zeros_like(camera_ids)
        fields = {name: tensor[visible] for name, tensor in fields.items()}
        means2d = torch.zeros_like(means2d).index_put(visible, fields["means2d"])
    ids = {"batch_ids": batch_ids, "camera_ids": camera_ids, "gaussian_ids": gaussian_ids}
    sizes = {"width": views.width, "height": views.height}
    return {**fields, **ids, **sizes, "n_batches": 1, "n_cameras": views.viewmats.shape[0]}, means2d


def _absgrad_sink(meta: dict[str, Any]) -> AbsgradSink:
    camera_ids, gaussian_ids = meta["camera_ids"], meta["gaussian_ids"]
    means2d = weakref.ref(meta["means2d"])  # the graph must not keep its own tensors alive

    def attach(absgrad: Tensor) -> None:
        if (tensor := means2d()) is not None:
            absgrad = absgrad.to(tensor)
            tensor.absgrad = absgrad if camera_ids is None else absgrad[camera_ids, gaussian_ids]

    return attach


def _check_gsplat_arguments(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if name in _SPEED_ONLY:
            continue
        if name not in _ONLY_AT_DEFAULT:
            raise TypeError(f"rasterization() got an unexpected keyword argument {name!r}")
        default = _ONLY_AT_DEFAULT[name]
        if isinstance(value, Tensor) or getattr(value, "name", value) != default:
            raise NotImplementedError(f"tilesplat supports {name} only at its default, {default}")


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; choose from {', '.join(choices)}")


def _check_shape(name: str, tensor: Tensor, shape: tuple[int | str, ...]) -> None:
    """A letter in `shape` stands for any size."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        raise TypeError(f"{name} must be a floating-point tensor")
    if tensor.shape != shape and not _fits(tensor.shape, shape):
        expected = ", ".join(map(str, shape))
        raise ValueError(f"{name} has shape {list(tensor.shape)}; expected [{expected}]")


@functools.lru_cache(256)  # a look-up takes a fifth of the time
def _fits(sizes: tuple[int, ...], shape: tuple[int | str, ...]) -> bool:
    pairs = zip(sizes, shape, strict=False)
    return len(sizes) == len(shape) and all(a == b or type(b) is str for a, b in pairs)


def _checked_views(viewmats: Tensor, intrinsics: Tensor, width: int, height: int) -> Views:
    _check_shape("viewmats", viewmats, ("C", 4, 4))
    _check_shape("Ks", intrinsics, (viewmats.shape[0], 3, 3))
    if not viewmats.shape[0]:
        raise ValueError("viewmats holds no camera")
    width, height = operator.index(width), operator.index(height)
    if not (0 < width <= MAX_IMAGE_SIDE and 0 < height <= MAX_IMAGE_SIDE):
        raise ValueError(f"the picture is {width}x{height}; each side may be 1 to {MAX_IMAGE_SIDE}")
    return Views(viewmats, intrinsics, width, height)


def _checked_colors(colors: Tensor, sh_degree: int | None, cameras: int, count: int) -> Tensor:
    """Returns the colours with a leading axis of 1 or C."""
    shape = (count, "D") if sh_degree is None else (count, "K", 3)
    shared = getattr(colors, "ndim", 0) <= len(shape)
    _check_shape("colors", colors, shape if shared else (cameras, *shape))
    if not colors.shape[-1]:
        raise ValueError("colors has no channels")
    if sh_degree is not None:
        if not 0 <= sh_degree <= MAX_SH_DEGREE:
            raise ValueError(f"sh_degree is {sh_degree}; it may be 0 to {MAX_SH_DEGREE}")
        if colors.shape[-2] < (sh_degree + 1) ** 2:
            raise ValueError(f"colors has {colors.shape[-2]} harmonics, too few for {sh_degree=}")
    return colors[None] if shared else colors
