"""The figures of a long run of train-video."""

import json

import pytest

from tilesplat.codec.run.folder import VideoFolder
from tilesplat.codec.run.video_metrics import FrameMetrics


def figures(frame):
    return {"frame": frame, "steps": 2, "seconds": 1.0, "train_seconds": 0.5}


def test_saving_grows_with_the_frames_and_a_kill_loses_no_figure(tmp_path, monkeypatch):
    folder, saved = VideoFolder(tmp_path), []
    monkeypatch.setattr(folder, "write_metrics", saved.append)
    record = FrameMetrics(folder)
    for frame in range(2000):
        record.unwritten.append(figures(frame))
        state = list(record.unwritten)
        if record.is_due:
            record.write(1, None, "cpu")
    assert len(state) < 70 and sum(metrics["frames"] for metrics in saved) < 40 * 2000
    folder.metrics.write_text(json.dumps(saved[-1]))
    metrics = FrameMetrics(folder, state).write(1, None, "cpu")
    assert metrics["per_frame"] == [figures(frame) for frame in range(2000)]


@pytest.mark.parametrize("text", ["", "[]", '{"per_frame": [{"frame": 0}]}'])
def test_damaged_metrics_cost_only_their_figures(tmp_path, text):
    (folder := VideoFolder(tmp_path)).metrics.write_text(text)
    metrics = FrameMetrics(folder, [figures(9)]).write(1, None, "cpu")
    assert (metrics["frames"], metrics["per_frame"]) == (10, [figures(9)])
