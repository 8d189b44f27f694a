# HSD-3's skill under a subset that a bandit finds.
_target_: hrleval.agents.hsd3.HsdBandit
checkpoint: null
deterministic: true
training:
  preset: quick  # or paper, paper_humanoid
