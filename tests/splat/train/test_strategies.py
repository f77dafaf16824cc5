"""Whole runs with a strategy: a user's own and MCMC, on one device and on several."""

import itertools
import runpy
import sys
from dataclasses import replace

import pytest
import torch

from tilesplat.codec import read_scene
from tilesplat.distributed import Cluster
from tilesplat.splat import (
    Hyperparameters,
    InputError,
    MCMCStrategy,
    Settings,
    Strategy,
    Trainer,
    evaluate,
)
from tilesplat.splat.backends.cuda.backend import CudaBackend

from emulator.strict import CARD, strict_card
from support.cards import NEEDS_EMULATOR
from support.surface import ROOT
from support.training import depth_and_alpha_loss, psnr, same_scene, train

BRISK = Settings(steps=60, max_gaussians=800, hyperparameters=Hyperparameters(densify_every=15))


def run(trainer, steps=None):
    for _ in itertools.islice(trainer.steps(), steps):
        pass
    return trainer


class Remembering(Strategy):
    """Depends on its own state and on the run's random numbers."""

    def __init__(self):
        self.rounds = 0

    def densify(self, gaussians, now):
        self.rounds += 1
        score = torch.rand(len(gaussians), generator=now.generator, device=gaussians.device)
        gaussians.split(score, 10 * self.rounds)

    def state_dict(self):
        return {"rounds": self.rounds}

    def load_state_dict(self, state):
        self.rounds = state["rounds"]


class EveryOperation(Strategy):
    """Chooses by position, so its result does not depend on the order of the rows."""

    def is_due(self, step, progress, scheduled):
        return step == 1

    def densify(self, gaussians, now):
        assert gaussians.visible_count.max() == 1 and gaussians.absgrad_sum.sum() > 0
        x, y, z = (column.argsort().argsort() for column in gaussians.means.T)
        gaussians.remove(x < 100)
        gaussians.update(sh0=gaussians.means, log_scales=gaussians.log_scales - 1)
        gaussians.split(1.01**y, 60)
        gaussians.duplicate(1.01**z, 30)
        gaussians.relocate(x == 100, x == 300, spread=1)
        gaussians.decay_opacity(x / 6000)


@pytest.mark.parametrize("make", [Remembering, MCMCStrategy])
def test_a_strategy_resumes_bit_for_bit(tiny, tmp_path, make):
    whole = run(Trainer(tiny, BRISK, strategy=make()))
    run(Trainer(tiny, BRISK, strategy=make()), 20).save(tmp_path / "c")
    given = make() if make is Remembering else None  # the checkpoint names a built-in one
    resumed = run(Trainer(tiny, BRISK, tmp_path / "c", strategy=given))
    assert len(whole.scene()) > whole.state.first_count
    assert same_scene(resumed.scene(), whole.scene()) and not resumed.notes()


def test_a_run_with_a_users_strategy_resumes_only_with_a_strategy_named(tiny, tmp_path):
    run(Trainer(tiny, BRISK, strategy=Remembering()), 2).save(tmp_path / "c")
    with pytest.raises(InputError, match="class Remembering"):
        Trainer(tiny, BRISK, tmp_path / "c")
    [note] = Trainer(tiny, BRISK, tmp_path / "c", strategy="mcmc").notes()
    assert note == "At step 2, the strategy changed from class Remembering to mcmc."


def test_no_strategy_exceeds_the_cap_or_empties_the_scene(tiny):
    class Reckless(Strategy):
        def densify(self, gaussians, now):
            gaussians.remove(gaussians.opacities < 2)
            gaussians.duplicate(gaussians.opacities)

    counts = [progress.gaussians for progress in Trainer(tiny, BRISK, strategy=Reckless()).steps()]
    assert (min(counts), max(counts)) == (480, 800)


def test_a_strategy_that_raises_loses_nothing(tiny):
    class Failing(Strategy):
        def densify(self, gaussians, now):
            gaussians.remove(gaussians.opacities < 0.5)
            raise ZeroDivisionError

    trainer = Trainer(tiny, BRISK, strategy=Failing())
    with pytest.raises(ZeroDivisionError):
        run(trainer)
    assert (trainer.state.step, len(trainer.scene())) == (15, 480)


@pytest.mark.parametrize("strategy", ["MCMC", MCMCStrategy, print])
def test_what_is_no_strategy_is_refused(tiny, strategy):
    with pytest.raises(InputError, match="default or mcmc"):
        Trainer(tiny, BRISK, strategy=strategy)


def test_a_state_that_is_not_json_is_refused_and_the_old_checkpoint_stays(tiny, tmp_path):
    trainer = Trainer(tiny, BRISK, strategy=Remembering())
    trainer.save(tmp_path / "c")
    before, trainer.strategy.rounds = (tmp_path / "c").read_bytes(), torch.ones(1)
    with pytest.raises(InputError, match=r"Remembering.state_dict\(\)"):
        trainer.save(tmp_path / "c")
    assert (tmp_path / "c").read_bytes() == before


def after_every_operation(capture, **where):
    """Returns the Gaussians in a fixed order. Only the strategy has changed them."""
    rates = "means", "quats", "scales", "opacities", "colors", "higher_sh"
    frozen = Hyperparameters(**{f"{name}_lr": 0 for name in rates})
    settings = Settings(steps=9, hyperparameters=frozen)
    scene = run(Trainer(capture, settings, strategy=EveryOperation(), **where), 1).scene()
    rows = torch.cat([scene.means, scene.log_scales, scene.opacities[:, None], scene.sh[:, 0]], 1)
    assert len(rows) == 600 - 100 + 60 + 30
    return rows[(rows[:, :3] @ torch.tensor([1.0, 0.61, 0.37])).argsort()]


def test_every_operation_does_the_same_on_a_card(tiny, card):
    found = after_every_operation(tiny, backend=CudaBackend(card))
    torch.testing.assert_close(found, after_every_operation(tiny))


@pytest.mark.usefixtures("forking")
def test_every_operation_does_the_same_on_paged_shards(tiny):
    excepthook = sys.excepthook
    with Cluster(2, backend="cpu", max_resident=256) as cluster:
        found = after_every_operation(tiny, backend=cluster)
        scene = Trainer(tiny, Settings(steps=1)).scene()
        scene.logit_opacities.copy_(torch.linspace(-9, -1, len(scene)))
        kept = Trainer(tiny, Settings(steps=1, max_gaussians=350), scene, backend=cluster).scene()
    assert kept.logit_opacities.sort().values.equal(scene.logit_opacities[-350:])
    assert sys.excepthook is excepthook
    torch.testing.assert_close(found, after_every_operation(tiny))


def test_mcmc_on_a_card_follows_the_cpu(tiny, card):
    brief = replace(BRISK, steps=12, hyperparameters=Hyperparameters(densify_every=4))
    expected = run(Trainer(tiny, brief, strategy="mcmc", backend="cpu"))
    found = run(Trainer(tiny, brief, strategy="mcmc", backend=CudaBackend(card)))
    assert len(found.scene()) == len(expected.scene()) == 800
    views = tiny.training_views
    assert psnr(found, views) == pytest.approx(psnr(expected, views), abs=0.5)


def test_mcmc_and_the_example_learn_the_scene_about_as_well_as_the_default(
    tiny, tiny_folder, tmp_path
):
    default = psnr(train(tiny, steps=400))
    assert psnr(run(Trainer(tiny, Settings(steps=400), strategy="mcmc"))) > default - 1
    example = ROOT / "examples/own_strategy.py"
    runpy.run_path(str(example))["main"](tiny_folder, tmp_path / "scene.ply", "400")
    scene = read_scene(tmp_path / "scene.ply")
    assert len(scene) > 1000 and evaluate(scene, tiny.held_out_views).psnr > default - 1
    assert len(example.read_text().splitlines()) < 60


@NEEDS_EMULATOR
@pytest.mark.parametrize("make", [EveryOperation, MCMCStrategy])
def test_a_run_mixes_no_tensors_of_the_host_with_the_cards(tiny, tmp_path, make):
    settings = replace(
        BRISK, steps=3, exposure=True, hyperparameters=Hyperparameters(densify_every=2)
    )
    with strict_card() as card:
        own = {"losses": [depth_and_alpha_loss], "backend": CudaBackend(card)}
        run(Trainer(tiny, settings, strategy=make(), **own), 2).save(tmp_path)
        trainer = run(Trainer(tiny, settings, tmp_path, strategy=make(), **own))
        assert trainer.model.parameters().values.blocks.device == CARD
        assert trainer.scene().means.is_cpu
    assert trainer.state.densified_step
