"""`command=diagnose`: finds out why a run's episodes failed, by playing them again with changes.

`branches` plays an episode with a change from some step on. `rescue`, `causes` and `levels` each
ask one question with it, and `running` puts their answers together.
"""

from typing import Annotated

from pydantic import Field

from hrleval.settings import Count, Settings, settings

MAX_EPISODES = 1000
MAX_CLIPS = 100


@settings
class DiagnosisSettings(Settings):
    """What a diagnosis looks at, and how hard."""

    episodes: Annotated[int, Field(gt=0, le=MAX_EPISODES)] = 50
    """The most failed episodes of a run to diagnose. The first ones are taken."""
    fail_below: float | None = None
    """Count an episode as failed if its return is below this, whatever its success or ending."""
    horizon: Count | None = None
    """The steps that a changed episode must outlast its failure to count as saved, in a task
    without a goal. By default it is one second, and at least 50 steps."""
    effort: Annotated[float, Field(ge=0.1, le=100)] = 1.0
    """Multiplies the number of alternatives that are tried. More finds rarer rescues and smaller
    gains, and takes as much longer."""
    clips: Annotated[int, Field(ge=0, le=MAX_CLIPS)] = 2
    """The number of failed episodes to film beside their rescue."""
