# Flat SAC, a baseline for HSD-3.
_target_: hrleval.agents.sac.Sac
checkpoint: null
deterministic: true
training:
  preset: quick  # or paper, paper_humanoid
