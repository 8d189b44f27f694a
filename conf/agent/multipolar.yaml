# MULTIPOLAR: frozen source policies, reweighted and corrected.
_target_: hrleval.agents.multipolar.Multipolar
checkpoint: null  # The one shipped for the environment
deterministic: true
sources: []  # For command=train: none learns from scratch
