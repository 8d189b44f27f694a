# UNREAL: a recurrent agent that acts from pixels.
_target_: hrleval.agents.unreal.Unreal
checkpoint: null
deterministic: false
