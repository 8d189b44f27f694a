_target_: hrleval.perturbations.noise.ObservationNoise
std: 0.1
units: raw
entries: null
