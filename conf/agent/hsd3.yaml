_target_: hrleval.agents.hsd3.Hsd3
checkpoint: null
deterministic: true
training:
  preset: quick  # or paper, paper_humanoid
