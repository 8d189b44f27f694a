_target_: hrleval.perturbations.noise.OpeningNoise
std: 0.1
duration: 1
units: raw
entries: null
