"""PLY files as other tools write them. Each is read whole and in pieces."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation

from tilesplat.codec import SceneWarning, ply, read_scene
from tilesplat.codec.formats import read_in_pieces
from tilesplat.splat import Gaussians, InputError
from tilesplat.splat.gaussians import SH_DC

from support.scene_files import TENSORS, assert_alike, cloud

XYZ, DC = ["x", "y", "z"], ["f_dc_0", "f_dc_1", "f_dc_2"]
SCALES, QUATS = [f"scale_{i}" for i in range(3)], [f"rot_{i}" for i in range(4)]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(ply, "PIECE", 64)


def sample(count=200, degree=1, seed=0):
    scene = cloud(count, degree, seed)
    return replace(scene, quats=torch.nn.functional.normalize(scene.quats))


def properties(scene):
    rest = scene.sh[:, 1:].transpose(1, 2).flatten(1)
    names = [*XYZ, *DC, *(f"f_rest_{i}" for i in range(rest.shape[1])), "opacity", *SCALES, *QUATS]
    tensors = scene.means, scene.sh[:, 0], rest, scene.logit_opacities, scene.log_scales
    return dict(zip(names, torch.column_stack([*tensors, scene.quats]).numpy().T, strict=True))


def changed(columns, names, change):
    return columns | {name: change(columns[name]) for name in names}


def as_halves(values, kind="u2"):
    return values.astype("f2").view(kind)


def save(folder, vertex, others=None, **options):
    elements = [
        PlyElement.describe(np.rec.fromarrays([*columns.values()], names=[*columns]), name)
        for name, columns in ({"vertex": vertex} | (others or {})).items()
        if columns
    ]
    PlyData(elements, **options).write(folder / "a.ply")
    return folder / "a.ply"


def read(path, *said):
    """Both ways must give the same scene, and each one warning for each of `said`."""
    with warnings.catch_warnings(record=True, action="error") as caught:
        warnings.simplefilter("always", SceneWarning)
        whole, in_pieces = read_scene(path), read_in_pieces(path)
        pieces = list(in_pieces.pieces())
    messages = [str(warning.message) for warning in caught]
    assert len(messages) == 2 * len(said), messages
    assert all(words in message for words, message in zip(2 * said, messages, strict=True))
    assert len(in_pieces) == len(whole)
    for name in TENSORS:
        assert torch.equal(torch.cat([getattr(p, name) for p in pieces]), getattr(whole, name))
    for piece in pieces:
        assert (piece.origin, piece.home is None) == (whole.origin, whole.home is None)
    return whole


def assert_refused(path, words):
    for reader in read_scene, read_in_pieces:
        with pytest.raises(InputError, match=words):
            reader(path)


@pytest.mark.parametrize("kind", ["u2", "i2"])
@pytest.mark.parametrize("options", [{}, {"byte_order": ">"}, {"text": True}])
@pytest.mark.parametrize("count", [1, 200])
def test_halves_stored_as_integers_are_decoded(tmp_path, kind, options, count):
    columns = properties(sample(count))
    expected = read(save(tmp_path, changed(columns, columns, lambda v: v.astype("f2").astype("f"))))
    stored = changed(columns, columns, lambda values: as_halves(values, kind))
    assert_alike(read(save(tmp_path, stored, **options)), expected, 0)


@pytest.mark.parametrize("seed", range(20))
def test_any_groups_of_properties_may_be_halves(tmp_path, seed):
    scene, random = sample(seed=seed), np.random.default_rng(seed)
    columns = properties(scene)
    groups = [XYZ, SCALES, QUATS, ["opacity"], DC, [name for name in columns if "rest" in name]]
    names = [name for group in groups if random.random() < 0.5 for name in group]
    assert_alike(read(save(tmp_path, changed(columns, names, as_halves))), scene, 3e-3)


@pytest.mark.parametrize("name", [b"half", b"float16"])
@pytest.mark.parametrize("order", "<>")
def test_a_header_may_name_the_half_type(tmp_path, name, order):
    columns = properties(scene := sample())
    path = save(tmp_path, changed(columns, columns, as_halves), byte_order=order)
    path.write_bytes(path.read_bytes().replace(b"property ushort", b"property " + name))
    assert_alike(read(path), scene, 3e-3)


@pytest.mark.parametrize(
    ("kind", "coded"),
    [
        ("u1", lambda q: (128 * q + 128).clip(0, 255)),
        ("u1", lambda q: 127.5 * q + 127.5),
        ("u2", lambda q: 32767.5 * q + 32767.5),
        ("i1", lambda q: 127 * q),
        ("i2", lambda q: 32767 * q),
    ],
)
def test_quantised_rotations_and_opacities_are_decoded(tmp_path, kind, coded):
    columns = properties(scene := sample())
    columns = changed(columns, QUATS, lambda values: np.rint(coded(values)).astype(kind))
    unsigned = np.iinfo("u" + kind[1])
    columns["opacity"] = np.rint(scene.opacities.numpy() * unsigned.max).astype(unsigned.dtype)
    assert_alike(read(save(tmp_path, columns)), scene, 0.015)


@pytest.mark.parametrize("names", [XYZ, SCALES, ["f_rest_0"], QUATS])
@pytest.mark.parametrize("kind", ["u2", "i2"])
def test_integers_of_an_unstated_range_are_refused(tmp_path, names, kind):
    def stretched(values):
        limits = np.iinfo(kind)
        return np.interp(values**3, np.sort(values**3)[[0, -1]], [limits.min, limits.max]).astype(
            kind
        )

    columns = changed(properties(sample()), names, stretched)
    assert_refused(save(tmp_path, columns), f"as {np.dtype(kind).name}")


def test_whole_number_positions_are_not_taken_for_halves(tmp_path):
    scene = sample()
    scene = replace(scene, means=(scene.means * 300).round(), log_scales=scene.log_scales + 5)
    columns = changed(properties(scene), XYZ, lambda values: values.astype("i2"))
    assert_alike(read(save(tmp_path, columns)), scene, 0)


def renamed(quats, scales):
    names = dict(zip([*QUATS, *SCALES], f"{quats} {scales}".split(), strict=True))
    return lambda name: names.get(name, name)


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name if name in XYZ else f"scalar_{name}",
        lambda name: name if name in XYZ else f"scalar_scal_{name}",
        str.upper,
        lambda name: name.replace("f_", "features_").replace("scale", "scaling"),
        renamed("qw qx qy qz", "sx sy sz"),
        renamed("rot_w rot_x rot_y rot_z", "scale_x scale_y scale_z"),
    ],
)
def test_other_names_are_understood(tmp_path, rename):
    scene = sample()
    columns = {rename(name): values for name, values in properties(scene).items()}
    columns |= dict.fromkeys(["red", "green", "blue", "alpha"], np.zeros(200, "u1"))
    assert_alike(read(save(tmp_path, dict(sorted(columns.items())))), scene, 0)


@pytest.mark.parametrize(("kind", "white"), [("u1", 255), ("u2", 65535), ("f4", 255), ("f4", 1)])
def test_plain_colours_and_alpha_are_understood(tmp_path, kind, white):
    scene = sample(degree=0)
    if white == 1:
        scene.sh[:20] = 2  # brighter than white
    columns = {k: v for k, v in properties(scene).items() if k not in (*DC, "opacity")}
    rgba = white * torch.column_stack([0.5 + SH_DC * scene.sh[:, 0], scene.opacities]).numpy()
    columns |= dict(zip(["r", "g", "b", "alpha"], rgba.T.astype(kind), strict=True))
    assert_alike(read(save(tmp_path, columns)), scene, 0.015)


def test_one_scale_means_round_gaussians(tmp_path):
    scene = sample()
    columns = {k: v for k, v in properties(scene).items() if k not in (*QUATS, *SCALES[1:])}
    balls = replace(scene, log_scales=scene.log_scales[:, :1].expand(-1, 3))
    assert_alike(read(save(tmp_path, columns)), balls, 1e-6)


def test_far_doubles_keep_their_precision(tmp_path):
    scene, far = sample(), np.array([512345.0, 4012345.0, 100.0])
    world = scene.means.double().numpy() + far
    loaded = read(save(tmp_path, properties(scene) | dict(zip(XYZ, world.T, strict=True))))
    np.testing.assert_allclose(loaded.means.double().numpy() + loaded.origin, world, 0, 1e-6)


def test_more_of_other_tools_comments_are_understood(tmp_path):
    comments = ["offsetx 352796.8", "offsety=2770099.7", "offsetz 26.9", "antialiased 1"]
    comments += ["Vertical axis: [0, 0.6, 0.8]", "SplatRenderMode: 2dgs"]
    loaded = read(save(tmp_path, properties(sample()), comments=comments))
    assert (loaded.origin, loaded.up) == ((352796.8, 2770099.7, 26.9), (0, 0.6, 0.8))
    assert loaded.antialiased and loaded.scales[:, 2].max() < 1e-8 < loaded.scales[:, :2].min()


@pytest.mark.parametrize("bad", ["-nan(ind)", "1.#QNAN", "1.#INF00", "oops", "", "1 2", "\xff"])
def test_a_bad_row_of_text_costs_only_itself(tmp_path, bad):
    path = save(tmp_path, properties(scene := sample()), text=True)
    header, end, body = path.read_text().partition("end_header\n")
    path.write_text(header + end + bad + body[body.index(" ") :].replace(".", ",", 30), "latin-1")
    assert_alike(read(path, "dropped 1 of 200"), scene.select(torch.arange(1, 200)), 0)


def test_reduced_3dgs_is_decoded_through_its_codebooks(tmp_path):
    random = np.random.default_rng(0)
    keys = ["features_dc", "opacity", "scaling", "rotation_re", "rotation_im"]
    keys += [f"features_rest_{k}" for k in range(8)]
    books = {key: random.uniform(-3, 1, 256).astype("f2") for key in keys}
    means, ids = random.normal(size=(3, 5, 3)).astype("f2"), random.integers(256, size=(3, 5, 35))
    elements, expected = {}, []
    for degree, rest in enumerate([0, 3, 8]):
        names = [*DC, "opacity", *SCALES, *QUATS, *(f"f_rest_{i}" for i in range(3 * rest))]
        elements[f"vertex_{degree}"] = dict(zip(XYZ, means[degree].T.view("i2"), strict=True))
        elements[f"vertex_{degree}"] |= dict(zip(names, ids[degree].T.astype("u1"), strict=False))
        own, sh = ids[degree], np.zeros((5, 9, 3))
        sh[:, 0] = books["features_dc"][own[:, :3]]
        for k in range(rest):
            sh[:, 1 + k] = books[f"features_rest_{k}"][own[:, 11 + k + rest * np.arange(3)]]
        quats = np.hstack([books["rotation_re"][own[:, 7:8]], books["rotation_im"][own[:, 8:11]]])
        shapes = quats, books["scaling"][own[:, 4:7]], books["opacity"][own[:, 3]]
        expected.append((means[degree], *shapes, sh))
    elements["codebook_centers"] = {key: book.view("i2") for key, book in books.items()}
    arrays = (np.concatenate(parts).astype("f4") for parts in zip(*expected, strict=True))
    scene = Gaussians(*map(torch.from_numpy, arrays))
    assert_alike(read(save(tmp_path, None, elements)), scene, 0)


def spacetime(scene):
    random = np.random.default_rng(0)
    columns = changed(properties(scene), DC, lambda values: 0.5 + SH_DC * values)
    columns["trbf_center"] = np.resize(np.float32([0.1, 0.4, 0.5, 0.6, 0.9]), len(scene))
    columns["trbf_scale"] = np.full(len(scene), -2, "f4")
    names = [f"motion_{i}" for i in range(9)] + [f"omega_{i}" for i in range(4)]
    return columns | {name: random.normal(size=len(scene)).astype("f4") for name in names}


def test_spacetime_gaussians_give_one_moment(tmp_path):
    columns = spacetime(scene := sample(degree=0))
    loaded = read(save(tmp_path, columns), "moment 0.5")
    d = 0.5 - torch.from_numpy(columns["trbf_center"]).double()[:, None]
    values = torch.from_numpy(np.column_stack([*columns.values()][-13:])).double()
    first, second, third, omega = values.split([3, 3, 3, 4], 1)
    expected = replace(
        scene,
        means=(scene.means + first * d + second * d**2 + third * d**3).float(),
        quats=(scene.quats + omega * d).float(),
        logit_opacities=(scene.opacities * (-((d[:, 0] / np.exp(-2)) ** 2)).exp()).logit().float(),
    )
    assert_alike(loaded, expected.select(d[:, 0].abs() < 0.2), 1e-5)


def test_the_moment_is_one_at_which_the_moving_part_shows(tmp_path):
    columns = spacetime(sample(300, degree=0))
    columns["trbf_center"] = np.repeat(np.float32([0.1, 0.5, 0.9]), 100)
    columns["trbf_scale"][100:200] = 3  # these are still, and always there
    assert len(read(save(tmp_path, columns), "moment 0.1")) == 200


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("trbf_center trbf_scale f_dc_3 f_t_0", "full Spacetime"),
        ("t scale_t rot_r_0", "4D Gaussians"),
        ("t t_scale motion_0", "moving scene"),
        ("vx vy vz time duration", "moving scene"),
        ("f_anchor_feat_0", "Scaffold-GS"),
    ],
)
def test_models_that_are_no_still_scene_are_refused_by_name(tmp_path, names, words):
    columns = properties(sample()) | dict.fromkeys(names.split(), np.ones(200, "f4"))
    assert_refused(save(tmp_path, columns), words)


@pytest.mark.parametrize(("name", "words"), [("vx", "one moment"), ("time", "all are shown")])
def test_motion_that_leaves_a_scene_is_reported(tmp_path, name, words):
    columns = properties(scene := sample())
    assert_alike(read(save(tmp_path, columns | {name: columns["x"]}), words), scene, 0)
    assert_alike(read(save(tmp_path, columns | {name: 0 * columns["x"]})), scene, 0)


def sharp(**values):
    return {key: {key: np.ravel(numbers).astype("f4")} for key, numbers in values.items()}


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("older", [False, True])
def test_sharps_camera_is_home(tmp_path, text, older):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec([0.1, 0.5, -0.2]).as_matrix(), [1, 2, 3]
    lens = [800, 0, 500, 0, 810, 300, 0, 0, 1]
    stated = sharp(extrinsic=pose, intrinsic=lens, image_size=[1000, 600], color_space=0)
    if older:
        turned = np.column_stack([pose[:3, :3].T, pose[:3, 3]])
        stated = sharp(extrinsic=turned, intrinsic=[800, 810, 1000, 600])
    loaded = read(save(tmp_path, properties(scene := sample()), stated, text=text))
    assert_alike(loaded, scene, 0)
    np.testing.assert_allclose(loaded.home.world_to_camera, pose, atol=1e-6)
    assert (loaded.home.intrinsics.ravel().tolist(), loaded.home.width) == (lens, 1000)


def test_sharps_linear_colours_become_srgb_and_a_bad_camera_costs_only_itself(tmp_path):
    scene = sample(degree=0)
    scene.sh[:] = (0.214041 - 0.5) / SH_DC  # sRGB's 0.5
    path = save(tmp_path, properties(scene), sharp(intrinsic=[1, 2], color_space=1))
    loaded = read(path, "malformed camera", "linear colours")
    assert loaded.home is None and loaded.sh.abs().max() < 1e-5


ACTIVATIONS = {
    "lengths": (SCALES, np.exp),
    "opacities from 0 to 1,": (["opacity"], lambda logits: 1 / (1 + np.exp(-logits))),
    "opacities from 0 to 255": (["opacity"], lambda logits: 255 / (1 + np.exp(-logits))),
    "colours from 0 to 1,": (DC, lambda base: 0.5 + SH_DC * base),
    "colours from 0 to 255": (DC, lambda base: 255 * (0.5 + SH_DC * base)),
}


@pytest.mark.parametrize("words", ACTIVATIONS)
@pytest.mark.parametrize("unit", [1e-4, 1, 12, 1000])
def test_activated_values_are_read_so_with_a_warning(tmp_path, words, unit):
    scene = sample(3000, degree=0)
    scene = replace(scene, means=scene.means * unit, log_scales=scene.log_scales + np.log(unit))
    loaded = read(save(tmp_path, changed(properties(scene), *ACTIVATIONS[words])), words)
    assert_alike(loaded, scene, 1e-4)


@pytest.mark.parametrize("level", [0.1, 0.2, 0.6, 0.75])
def test_even_16_bit_colours_and_opacities_are_not_taken_for_halves(tmp_path, level):
    rgba = np.random.default_rng(0).normal(level, 0.02, (4, 200))
    columns = {k: v for k, v in properties(sample(degree=0)).items() if k not in DC}
    names = ["red", "green", "blue", "opacity"]
    columns |= dict(zip(names, (65535 * rgba).astype("u2"), strict=True))
    loaded = read(save(tmp_path, columns))
    np.testing.assert_allclose(0.5 + SH_DC * loaded.sh[:, 0], rgba[:3].T, atol=1e-4)
    np.testing.assert_allclose(loaded.opacities, rgba[3], atol=1e-4)


def test_plain_colours_may_be_the_only_halves(tmp_path):
    scene = sample(degree=0)
    columns = {k: v for k, v in properties(scene).items() if k not in DC}
    columns |= dict(zip("rgb", as_halves((0.5 + SH_DC * scene.sh[:, 0]).numpy().T), strict=True))
    assert_alike(read(save(tmp_path, columns)), scene, 3e-3)
