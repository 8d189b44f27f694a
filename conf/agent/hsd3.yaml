# HSD-3: a subset of features, a goal in it, and a frozen skill.
_target_: hrleval.agents.hsd3.Hsd3
checkpoint: null
deterministic: true
training:
  preset: quick  # or paper, paper_humanoid
