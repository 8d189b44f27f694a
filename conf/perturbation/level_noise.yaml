_target_: hrleval.perturbations.levels.LevelNoise
high: 0.1
low: 0.1
units: raw
entries: null
