"""The benchmark of the host's work runs the real loop and the real call."""

from tilesplat.scripts.bench import host


def test_every_kind_of_work_is_timed_from_one_replay_to_the_next():
    rows = host.host_rows(steps=30, calls=5)
    assert [row["work"].split(",")[0] for row in rows] == [*["training step"] * 2, "rasterization"]
    assert all(row["median (ms)"] > 0 for row in rows)
