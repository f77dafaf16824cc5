"""Meshing, measured on the real command in a process of its own."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ...codec.cameras_json import read_cameras
from ...codec.mesh.fidelity import report_name
from ...codec.mesh.formats import read_mesh
from ...codec.run.folder import RunFolder
from ...splat.datasets.demo import write_demo_capture
from ...splat.datasets.formats import read_reconstruction
from ...splat.errors import InputError
from ...splat.io.atomic import scratch_folder
from ...splat.mesh.open3d_loader import load_open3d
from ...splat.mesh.records import Mesh
from ..console.progress import say
from .demo_surfaces import THRESHOLD, distances_to_mesh, surface_errors
from .measuring import run_command, train_scene
from .results import Row, Tables

DEMO_STEPS = 2000
_CHAMFER, _PSNR = "Chamfer", "splats (dB)"


def demo_tables(steps: int) -> Tables:
    """Compares a --surface run of the demo with a plain one."""
    load_open3d()
    with scratch_folder() as folder:
        write_demo_capture(folder / "capture")
        plain, surface = _demo_row(folder, steps), _demo_row(folder, steps, "--surface")
    surface["Chamfer, change (%)"] = 100 * (surface[_CHAMFER] / plain[_CHAMFER] - 1)
    if surface[_PSNR] and plain[_PSNR]:
        surface["splats, change (dB)"] = surface[_PSNR] - plain[_PSNR]
    title = "Meshes of the demo, against its true surfaces; distances in thousandths"
    yield title, [plain, surface]


def _demo_row(folder: Path, steps: int, *flags: str) -> Row:
    train_scene(folder / "capture", run := folder / "run", "--eval", f"--steps={steps}", *flags)
    mesh, report = _mesh_of(run, ".ply")
    cameras = [one.camera for one in read_cameras(RunFolder(run).cameras) if not one.held_out]
    errors, tiers = surface_errors(mesh, cameras), report.get("tiers")
    return {
        "run": " ".join(flags) or "plain",
        _CHAMFER: 1000 * errors.chamfer,
        "mesh to truth": 1000 * errors.accuracy,
        "truth to mesh": 1000 * errors.completeness,
        f"F-score at {1000 * THRESHOLD:g}": errors.f_score,
        _PSNR: tiers and tiers[0]["psnr"],
        "plain mesh (dB)": tiers and tiers[-1]["psnr"],
    }


def capture_tables(run: Path, capture: Path) -> Tables:
    """Measures a real capture's mesh against the points that were triangulated for its poses."""
    points = read_reconstruction(capture, []).points.finite().positions
    if not len(points):
        raise InputError(capture, "has no triangulated points.", "Give a COLMAP capture.")
    mesh, report = _mesh_of(run, ".glb")
    row = {
        "mesh (s)": report["meshing"]["seconds"],
        "whole command (s)": report["command_seconds"],
        "peak memory (MB)": report["peak_memory_mb"],
        "faces": report["faces"],
        "to the central points (% of their radius)": 100 * central_distance(mesh, points),
        "non-manifold edges": report["non_manifold_edges"],
        "degenerate faces": report["degenerate_faces"],
    }
    yield "Meshing", [row]
    names = {"tier": "drawn as", "psnr": "PSNR (dB)", "ssim": "SSIM", "bytes": "bytes"}
    if tiers := report.get("tiers"):
        yield "Fidelity", [{shown: tier[key] for key, shown in names.items()} for tier in tiers]


def central_distance(mesh: Mesh, points: np.ndarray) -> float:
    """Returns the median distance to the mesh of the half of the points nearest to their middle,
    over that half's radius."""
    away = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    radius = np.median(away)
    return float(np.median(distances_to_mesh(mesh, points[away <= radius])) / radius)


def _mesh_of(run: Path, suffix: str) -> tuple[Mesh, dict[str, Any]]:
    """Returns the mesh as its file holds it, and its report."""
    say(f"Meshing {run}")
    with scratch_folder() as folder:
        seconds = run_command("mesh-scene", run.absolute(), "-o", out := folder / f"mesh{suffix}")
        report = json.loads(out.with_name(report_name(out)).read_bytes())
        return read_mesh(out).triangles(), report | {"command_seconds": seconds}
