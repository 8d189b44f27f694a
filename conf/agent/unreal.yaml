_target_: hrleval.agents.unreal.Unreal
checkpoint: null
deterministic: false
