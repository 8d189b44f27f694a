# HSD-3's skill under one fixed subset.
_target_: hrleval.agents.hsd3.Sd
checkpoint: null
deterministic: true
training:
  preset: quick  # or paper, paper_humanoid
