_target_: hrleval.agents.hsd3.HsdBandit
checkpoint: null
deterministic: true
training:
  preset: quick  # or paper, paper_humanoid
