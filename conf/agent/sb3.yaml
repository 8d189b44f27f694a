# Your Stable-Baselines3, sb3-contrib or RL Zoo checkpoint.
_target_: hrleval.agents.sb3.Sb3
checkpoint: ???
deterministic: null
normalizer: null
frame_stack: null
wrappers: null
