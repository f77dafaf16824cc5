"""`rasterization` as a gsplat script uses it."""

import gc
import inspect

import gsplat
import pytest
import torch
from torch.utils.checkpoint import checkpoint

from tilesplat.raster import rasterization
from tilesplat.raster.cpu.kernels import _BlendedView

from support.scenes import call_arguments

BOTH = pytest.mark.parametrize("backend", ["reference", "auto"])
INPUTS = ["means", "quats", "scales", "opacities", "colors", "viewmats", "backgrounds"]


def differentiable_arguments(**scene):
    arguments = call_arguments(cameras=2, **scene)
    arguments["backgrounds"] = torch.tensor([[0.2, 0.4, 0.6], [0.9, 0.1, 0.5]])
    for name in INPUTS:
        arguments[name].requires_grad_()
    return arguments


@pytest.mark.parametrize("rasterize_mode", ["classic", "antialiased"])
@pytest.mark.parametrize("render_mode", ["RGB", "D", "ED", "RGB+D", "RGB+ED"])
def test_every_mode_agrees_with_the_reference(render_mode, rasterize_mode):
    results = []
    for backend in "reference", "auto":
        arguments = differentiable_arguments()
        modes = {"render_mode": render_mode, "rasterize_mode": rasterize_mode}
        image, alpha, meta = rasterization(**arguments, **modes, backend=backend)
        channels = 3 * ("RGB" in render_mode) + ("D" in render_mode)
        assert (image.shape, alpha.shape) == ((2, 53, 75, channels), (2, 53, 75, 1))
        extras = sum(meta[name].sum() for name in ("depths", "conics", "opacities", "means2d"))
        (image.square().sum() + alpha.sum() + extras).backward()
        gradients = [arguments[name].grad for name in INPUTS]
        assert all(g is not None for g in gradients) == ("RGB" in render_mode)
        results.append(
            [image, alpha, meta["radii"].float(), *(g for g in gradients if g is not None)]
        )
    for expected, found in zip(*results, strict=True):
        assert (found - expected).norm() <= 2e-3 * expected.norm()


@BOTH
def test_packed_meta_is_the_visible_part_of_the_unpacked(backend):
    def run(packed):
        arguments = differentiable_arguments()
        image, _, meta = rasterization(**arguments, packed=packed, absgrad=True, backend=backend)
        meta["means2d"].retain_grad()
        image.square().sum().backward()
        return image, meta, arguments["means"].grad

    (image, whole, v_means), (packed_image, packed, packed_v_means) = run(False), run(True)
    assert torch.equal(image, packed_image)
    torch.testing.assert_close(v_means, packed_v_means)
    assert whole["gaussian_ids"] is None
    visible = packed["camera_ids"], packed["gaussian_ids"]
    assert len(visible[0]) == (whole["radii"] > 0).all(-1).sum()
    for name in "means2d", "radii", "depths", "conics", "opacities":
        assert torch.equal(packed[name], whole[name][visible])
    assert torch.equal(packed["means2d"].grad, whole["means2d"].grad[visible])
    assert torch.equal(packed["means2d"].absgrad, whole["means2d"].absgrad[visible])
    assert (whole["means2d"].absgrad * 1.001 >= whole["means2d"].grad.abs()).all()


@pytest.mark.parametrize(("packed", "absgrad"), [(False, False), (True, True)])
def test_the_default_strategy_of_gsplat_densifies_a_scene(packed, absgrad):
    torch.manual_seed(0)
    scene = call_arguments(count=400, size=(48, 36), cameras=4, sh_degree=0)
    photos = rasterization(**scene)[0]
    start = {
        "means": torch.randn(40, 3),
        "quats": torch.randn(40, 4),
        "scales": torch.full((40, 3), -1.0),
        "opacities": torch.zeros(40),
        "colors": torch.rand(40, 3),
    }
    params = torch.nn.ParameterDict(start)
    optimizers = {name: torch.optim.Adam([params[name]], lr=0.02) for name in start}
    strategy = gsplat.DefaultStrategy(refine_start_iter=10, refine_every=25, absgrad=absgrad)
    strategy.check_sanity(params, optimizers)
    state, losses = strategy.initialize_state(scene_scale=4), []
    for step in range(125):
        geometry = params["means"], params["quats"], params["scales"].exp()
        image, _, meta = rasterization(
            *(*geometry, params["opacities"].sigmoid(), params["colors"]),
            *(scene["viewmats"], scene["Ks"], 48, 36),
            packed=packed,
            absgrad=absgrad,
        )
        strategy.step_pre_backward(params, optimizers, state, step, meta)
        losses.append((image - photos).abs().mean())
        losses[-1].backward()
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        strategy.step_post_backward(params, optimizers, state, step, meta, packed=packed)
    assert len(params["means"]) > 200
    assert losses[-1] < 0.4 * losses[0]


def test_every_argument_of_gsplat_is_accepted_at_its_default():
    parameters = inspect.signature(gsplat.rasterization).parameters
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    arguments = call_arguments()
    tuned = {"tile_size": 8, "channel_chunk": 4, "segmented": True}
    expected = rasterization(**arguments)[0]
    assert torch.equal(rasterization(**(defaults | arguments | tuned))[0], expected)


def test_the_keywords_that_gsplats_main_branch_adds_are_accepted_at_their_defaults():
    unset = "rays", "lidar_coeffs", "external_distortion_coeffs", "ut_params", "extra_signals"
    unset += "extra_signals_sh_degree", "renderer_config", "tile_size"
    added = dict.fromkeys(unset) | {"return_normals": False, "global_z_order": True}
    assert rasterization(**call_arguments(), **added)[0].equal(rasterization(**call_arguments())[0])


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"camera_model": "fisheye"}, NotImplementedError),
        ({"radius_clip": 1.0}, NotImplementedError),
        ({"covars": torch.zeros(300, 3, 3)}, NotImplementedError),
        ({"global_z_order": False}, NotImplementedError),
        ({"colour": 1}, TypeError),
        ({"backend": "abacus"}, ValueError),
        ({"render_mode": "RGBA"}, ValueError),
        ({"quats": torch.ones(299, 4)}, ValueError),
        ({"opacities": torch.ones(300, 1)}, ValueError),
        ({"colors": torch.ones(300, 4, 3)}, ValueError),
        ({"backgrounds": torch.ones(1, 4)}, ValueError),
        ({"means": torch.ones(300, 3, dtype=torch.int32)}, TypeError),
        ({"sh_degree": 5}, ValueError),
        ({"near_plane": -1.0}, ValueError),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_what_cannot_be_drawn_raises_and_says_what(change, error):
    name = next(iter(change)).replace("backend", "back end")
    with pytest.raises(error, match=name):
        rasterization(**(call_arguments() | change))


def test_an_absurd_size_is_refused_before_anything_is_allocated():
    with pytest.raises(ValueError, match="each side"):
        rasterization(**(call_arguments() | {"width": 10**6, "height": 10**6}))


def test_strided_and_double_inputs_draw_the_same():
    arguments = call_arguments()
    expected = rasterization(**arguments)[0]
    for name in INPUTS[:-1]:
        arguments[name] = torch.stack([arguments[name].double()] * 2, -1)[..., 0]
    found = rasterization(**arguments)[0]
    assert found.dtype == torch.float64
    assert torch.equal(found.float(), expected)


def test_outputs_may_be_changed_in_place_and_differentiated_twice():
    arguments = differentiable_arguments()
    image = rasterization(**arguments)[0]
    expected = torch.autograd.grad((2 * image).sum(), arguments["means"], retain_graph=True)[0]
    assert torch.equal(torch.autograd.grad(image.mul_(2).sum(), arguments["means"])[0], expected)


def test_intrinsics_may_be_changed_in_place_before_the_backward_pass():
    gradients = []
    for factor in 1, 2:
        arguments = differentiable_arguments()
        image = rasterization(**arguments)[0]
        arguments["Ks"][:, :2] *= factor
        gradients.append(torch.autograd.grad(image.sum(), arguments["means"])[0])
    assert torch.equal(*gradients)


def test_a_loss_that_is_kept_does_not_keep_its_frame():
    def frames():
        gc.collect()
        return sum(type(thing) is _BlendedView for thing in gc.get_objects())

    before, loss = frames(), rasterization(**differentiable_arguments())[0].sum()
    assert frames() == before + 2
    loss.backward()
    assert frames() == before


@pytest.mark.parametrize("wrapping", ["checkpoint", "save_on_cpu"])
def test_it_differentiates_under_the_saved_tensor_hooks_of_torch(wrapping):
    arguments = differentiable_arguments()

    def loss():
        return rasterization(**arguments)[0].square().sum()

    expected = torch.autograd.grad(loss(), arguments["means"])[0]
    if wrapping == "checkpoint":
        found = checkpoint(loss, use_reentrant=False)
    else:
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            found = loss()
    assert torch.equal(torch.autograd.grad(found, arguments["means"])[0], expected)
