_target_: hrleval.agents.external.External
checkpoint: null
policy: null
deterministic: true
