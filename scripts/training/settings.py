"""From a run's flags to the trainer's settings."""

from ...splat.train.settings import Settings
from .options import RunOptions
from .presets import DEMO_SECONDS, PRESETS


def settings_of(options: RunOptions) -> Settings:
    steps, seconds = options.steps, options.time
    if steps is None and seconds is None:
        if options.demo and not options.preset:
            seconds = DEMO_SECONDS
        else:
            steps = PRESETS[options.value("preset")].steps
    names = "sh_degree", "seed", "background", "exposure", "refine_poses", "antialiased", "sky"
    chosen = {name: options.value(name) for name in names}
    chosen["surface"] = bool(options.surface)
    return Settings(steps=steps, seconds=seconds, max_gaussians=options.max_gaussians, **chosen)
