import numpy as np

from tilesplat.splat import Settings
from tilesplat.splat.train.schedule import Schedule, TrainState


def test_every_rate_falls_to_nearly_nothing_and_the_last_step_still_moves(tiny):
    schedule = Schedule(Settings(steps=400), tiny.training_views, 1e6)
    rates = np.array(
        [schedule.learning_rates(TrainState(100, 0.01, 0, step))[:6] for step in range(400)]
    )
    assert (np.diff(rates, axis=0) < 0).all()
    assert (rates[200] > 0.3 * rates[0]).all()
    assert ((rates[-1] > 0) & (rates[-1] < 0.01 * rates[0])).all()
