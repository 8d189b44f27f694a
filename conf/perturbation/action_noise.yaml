_target_: hrleval.perturbations.noise.ActionNoise
std: 0.1
entries: null
