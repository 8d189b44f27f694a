# An rsl_rl model_N.pt, as Isaac Lab, mjlab and legged_gym save it.
_target_: hrleval.agents.libraries.LibraryCheckpoint
library: rsl_rl
checkpoint: ???
