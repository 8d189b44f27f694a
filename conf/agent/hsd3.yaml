_target_: hrleval.agents.hsd3.Hsd3
checkpoint: null
deterministic: true
