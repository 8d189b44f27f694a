_target_: hrleval.agents.random.Random
