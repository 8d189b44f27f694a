import dataclasses
import itertools


def fail_at(monkeypatch, batch_class, *calls):
    """Have these calls of `step`, counted from 1 over all of the class's batches, fail."""
    step, counter = batch_class.step, itertools.count(1)

    def failing(self, slots, action):
        errors = dict.fromkeys(slots.tolist(), "crash") if next(counter) in calls else {}
        return dataclasses.replace(step(self, slots, action), errors=errors)

    monkeypatch.setattr(batch_class, "step", failing)
