_target_: hrleval.agents.sb3.Sb3
checkpoint: ???
deterministic: true
normalizer: null
frame_stack: null
wrappers: null
