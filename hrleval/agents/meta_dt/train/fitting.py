"""Gradient descent on a fixed dataset, which a kill interrupts without changing the result."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hrleval.agents.meta_dt.recipe import Fitting
from hrleval.io.console import progress_bar
from hrleval.protocols.training import TrainingJob
from hrleval.training.learner import anneal, seeded_weights
from hrleval.training.snapshot import Snapshot


def fit(
    network: nn.Module,
    loss: Callable[[torch.Generator, int], Tensor],
    settings: Fitting,
    job: TrainingJob,
    stage: str,
    reports: int,
    keep: Mapping[str, Any],
) -> Iterator[tuple[int, float]]:
    """Minimise `loss(generator, update)`, pausing as `learner.train` does.

    Each pause yields the updates so far, and the mean loss since the last.
    """
    parameters, done = list(network.parameters()), {"updates": 0}
    optimiser = torch.optim.AdamW(parameters, weight_decay=settings.weight_decay, fused=True)
    parts = {"network": network, "optimiser": optimiser, "done": done, **keep}
    snapshot = Snapshot(job.snapshot(stage), parts)
    snapshot.restore()

    def descend(generator: torch.Generator, update: int) -> Tensor:
        peak = settings.learning_rate * min((update + 1) / max(settings.warmup, 1), 1)
        anneal(optimiser, peak, settings.final_learning_rate, update / settings.updates)
        optimiser.zero_grad()
        (value := loss(generator, update)).backward()
        nn.utils.clip_grad_norm_(parameters, settings.max_gradient_norm, foreach=True)
        optimiser.step()
        bar.update()
        return value.detach()

    pauses = {settings.updates * (i + 1) // reports for i in range(reports)}
    with progress_bar(settings.updates, "update", desc=stage, initial=done["updates"]) as bar:
        for pause in sorted(pause for pause in pauses if pause > done["updates"]):
            # Dropout draws from torch's global generator, so each stretch seeds that too.
            with seeded_weights(job.train_seed, f"{stage} {pause}") as generator:
                losses = [descend(generator, update) for update in range(done["updates"], pause)]
            done["updates"] = pause
            yield pause, torch.stack(losses).mean().item()
            snapshot.save()
