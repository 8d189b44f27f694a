# Uniform random actions, the baseline.
_target_: hrleval.agents.random.Random
