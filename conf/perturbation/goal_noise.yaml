_target_: hrleval.perturbations.levels.GoalNoise
high: 0.1
low: 0.1
