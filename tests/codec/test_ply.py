import math
import struct
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tilesplat.codec import SceneWarning, read_scene, write_scene
from tilesplat.splat import Camera, Gaussians, InputError
from tilesplat.splat.io.ply import Vertices, read_ply, read_polygons

from support.scene_files import TENSORS


def random_scene(count=5, degree=3):
    generator = torch.Generator().manual_seed(0)
    shapes = [(3,), (4,), (3,), (), ((degree + 1) ** 2, 3)]
    return Gaussians(*(torch.randn(count, *shape, generator=generator) for shape in shapes))


def properties(scene):
    """The columns in the original order, without normals."""
    rest = scene.sh[:, 1:].transpose(1, 2).flatten(1)
    return {
        **dict(zip("xyz", scene.means.T, strict=True)),
        **{f"f_dc_{i}": column for i, column in enumerate(scene.sh[:, 0].T)},
        **{f"f_rest_{i}": column for i, column in enumerate(rest.T)},
        "opacity": scene.logit_opacities,
        **{f"scale_{i}": column for i, column in enumerate(scene.log_scales.T)},
        **{f"rot_{i}": column for i, column in enumerate(scene.quats.T)},
    }


def write_by_hand(path, columns, form="binary_little_endian", kind="float", notes=(), end="\n"):
    rows = np.column_stack(list(columns.values()))
    header = ["ply", f"format {form} 1.0", *notes, f"element vertex {len(rows)}"]
    header += [f"property {kind} {name}" for name in columns] + ["end_header", ""]
    if form == "ascii":
        body = "".join(" ".join(f"{value:.9g}" for value in row) + end for row in rows).encode()
    else:
        body = rows.astype("<>"["big" in form] + ("f8" if kind == "double" else "f4")).tobytes()
    path.write_bytes(end.join(header).encode() + body)
    return path


def assert_same(actual, expected):
    for name in TENSORS:
        torch.testing.assert_close(getattr(actual, name), getattr(expected, name), rtol=0, atol=0)
        assert getattr(actual, name).is_contiguous()


@pytest.mark.parametrize("degree", range(5))
def test_written_file_has_the_original_layout(tmp_path, degree):
    scene = random_scene(degree=degree)
    columns = list(properties(scene).items())
    columns[3:3] = [(name, np.zeros(5)) for name in ("nx", "ny", "nz")]
    expected = write_by_hand(tmp_path / "expected.ply", dict(columns))
    write_scene(
        str(tmp_path / "a.PLY"), replace(scene, means=scene.means.double().requires_grad_())
    )
    assert (tmp_path / "a.PLY").read_bytes() == expected.read_bytes()


@pytest.mark.parametrize("degree", [0, 1, 2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"form": "ascii"},
        {"form": "ascii", "end": "\r\n", "kind": "float32"},
        {"form": "binary_big_endian", "kind": "double", "notes": ["comment café", "obj_info x"]},
    ],
)
def test_any_degree_encoding_and_property_order_reads_exactly(tmp_path, degree, options):
    scene = random_scene(degree=degree)
    columns = dict(sorted(properties(scene).items()), extra=np.ones(5))
    assert_same(read_scene(write_by_hand(tmp_path / "a.ply", columns, **options)), scene)


def test_list_properties_and_faces_are_passed_over(tmp_path):
    scene = random_scene(1, degree=0)
    path = write_by_hand(tmp_path / "a.ply", properties(scene), "ascii")
    text = path.read_text().rstrip()
    for before, tail in (("", " 2 7 8\n"), ("element face 1\n", "\n3 0 0 0\n")):
        lists = f"{before}property list uchar int ids\nend_header"
        path.write_text(text.replace("end_header", lists) + tail)
        assert_same(read_scene(path), scene)


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_scene_and_everything_it_carries_round_trip(tmp_path, count):
    pose = np.vstack([np.random.default_rng(0).normal(size=(3, 4)), [0, 0, 0, 1]])
    pose[:3, :3] = Rotation.from_rotvec([0.1, 0.2, 0.3]).as_matrix()
    carried = dict(
        origin=(500000.123456789, 5e6, -1e-7),
        up=(0.1, -0.7, 1 / 3),
        background=(1, 0.5, 0),
        antialiased=True,
    )
    home = Camera(pose, 100.5, 101.25, 30, 20.1, 64, 48)
    scene = replace(random_scene(count), home=home, **carried)
    write_scene(tmp_path / "a.ply", scene)
    loaded = read_scene(tmp_path / "a.ply")
    assert_same(loaded, scene)
    assert {key: getattr(loaded, key) for key in carried} == carried
    np.testing.assert_equal(vars(loaded.home), vars(home))


def test_other_trainers_comments_are_understood_and_malformed_ones_reported(tmp_path):
    comments = ["Vertical Axis: z", "postshot.anti_aliasing=1", "tilesplat origin 1 nan 2"]
    notes = [f"comment {comment}" for comment in comments]
    with pytest.warns(SceneWarning, match="malformed comment"):
        scene = read_scene(write_by_hand(tmp_path / "a", properties(random_scene()), notes=notes))
    assert (scene.up, scene.antialiased, scene.origin) == ((0, 0, 1), True, (0, 0, 0))


def test_nan_rows_are_dropped_and_meaningful_infinities_kept(tmp_path):
    scene = random_scene(6)
    scene.logit_opacities[0], scene.log_scales[1, 2] = math.inf, -math.inf
    scene.sh[3, 9, 1], scene.means[4, 0], scene.quats[5] = math.nan, math.inf, 0
    with pytest.warns(SceneWarning, match="dropped 3 of 6"):
        loaded = read_scene(write_by_hand(tmp_path / "a.ply", properties(scene)))
    assert torch.equal(loaded.means, scene.means[:3])
    assert loaded.opacities[0] == 1 and loaded.scales[1, 2] < 1e-8
    assert all(getattr(loaded, name).isfinite().all() for name in TENSORS)
    with pytest.warns(SceneWarning, match="dropped 3 of 6"):
        write_scene(tmp_path / "b.ply", scene)
    assert_same(read_scene(tmp_path / "b.ply"), loaded)


def test_discs_linear_opacity_and_the_mip_filter_are_converted(tmp_path):
    scene = random_scene(2)
    columns = properties(scene) | {"filter_3D": [0.5, 0.5]}
    loaded = read_scene(write_by_hand(tmp_path / "a.ply", columns))
    widened = (scene.scales**2 + 0.25).sqrt()
    torch.testing.assert_close(loaded.scales, widened)
    torch.testing.assert_close(loaded.opacities, scene.opacities * (scene.scales / widened).prod(1))
    columns = properties(scene) | {"opacity_linear": [0.25, 1.5]}
    del columns["scale_2"]
    loaded = read_scene(write_by_hand(tmp_path / "a.ply", columns))
    assert loaded.opacities.tolist() == pytest.approx([0.25, 1])
    assert loaded.scales[:, 2].max() < 1e-8


@pytest.mark.parametrize(
    ("removed", "message"),
    [(("scale", "rot", "f_", "op"), "holds no splats"), ("rot_3", "rot_3"), ("f_rest_44", "44 f_")],
)
def test_file_without_the_splat_properties_is_refused(tmp_path, removed, message):
    columns = {k: v for k, v in properties(random_scene()).items() if not k.startswith(removed)}
    with pytest.raises(InputError, match=message):
        read_scene(write_by_hand(tmp_path / "a.ply", columns))


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian"])
def test_cut_file_or_lying_header_is_refused(tmp_path, form):
    path = write_by_hand(tmp_path / "a.ply", properties(random_scene(20)), form)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 20, 97):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError):
            read_scene(path)
    path.write_bytes(whole.replace(b"vertex 20", b"vertex 4000000000"))
    with pytest.raises(InputError, match=rf"4,000,000,000 vertex.*it has {len(whole) + 8:,}"):
        read_scene(path)


@pytest.mark.filterwarnings("ignore::tilesplat.codec.SceneWarning")
@pytest.mark.parametrize("form", ["ascii", "binary_little_endian"])
def test_random_damage_reads_or_raises_input_error(tmp_path, form):
    path = write_by_hand(tmp_path / "a.ply", properties(random_scene(2, degree=0)), form)
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.choice(list(b"\0\n\r -+9ex\xff"))
        path.write_bytes(damaged)
        try:
            assert read_scene(path).means.isfinite().all()
        except InputError as error:
            assert error.source == path


def test_other_formats_are_refused_and_nothing_is_written(tmp_path):
    for name in ("a.ksplat", "a.obj", "a"):
        with pytest.raises(InputError, match=r"Use one of the extensions .*\.ply"):
            write_scene(tmp_path / name, random_scene())
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.spz").write_bytes(b"NGSP")
    for path in (tmp_path / "a.spz", tmp_path / "absent.ply", tmp_path):
        with pytest.raises(InputError):
            read_scene(path)


def test_real_scene_is_written_back_byte_for_byte(data, tmp_path):
    original = data / "scenes/inria_sh3.ply"
    write_scene(tmp_path / "a.ply", read_scene(original))
    assert (tmp_path / "a.ply").read_bytes() == original.read_bytes()


def test_half_floats_are_read_beside_lists_and_after_an_edited_header(tmp_path):
    header = ["\ufeffply ", "format binary_big_endian 1.0", "element vertex 3", "property half x"]
    header += ["property list uchar int ids", "property int64 id", "element face 1"]
    header += ["property list uchar int vertex_indices", "end_header\n"]
    rows = [struct.pack(f">eB{n}iq", n / 2, n, *range(n), 2**60 + n) for n in range(3)]
    path = tmp_path / "a.ply"
    path.write_bytes(
        b"".join(["\r\n".join(header).encode(), *rows, struct.pack(">B3i", 3, 2, 1, 0)])
    )
    vertices, corners, sizes = read_polygons(path)
    for table in vertices, read_ply(path).tables["vertex"], Vertices(path).sample():
        assert table.tolist() == [(n / 2, 2**60 + n) for n in range(3)]
    assert (corners.tolist(), sizes.tolist()) == ([2, 1, 0], [3])


def test_a_damaged_file_without_vertices_is_not_taken_for_an_empty_scene(tmp_path):
    path = write_by_hand(tmp_path / "a.ply", properties(random_scene(0, degree=0)), "ascii")
    other = "element other 2\nproperty int id\nend_header\nno\nnumbers"
    path.write_text(path.read_text().replace("end_header", other))
    with pytest.raises(InputError, match="other rows do not fit the header"):
        read_scene(path)


@pytest.mark.filterwarnings("error")
def test_an_integer_rotation_beside_huge_floats_is_refused_without_a_warning(tmp_path):
    columns = properties(random_scene(1, degree=0)) | {"rot_0": [1], "rot_1": [1e30]}
    path = write_by_hand(tmp_path / "a.ply", columns, "ascii")
    path.write_text(path.read_text().replace("float rot_0", "char rot_0"))
    with pytest.raises(InputError, match="stores rotations as int8"):
        read_scene(path)
