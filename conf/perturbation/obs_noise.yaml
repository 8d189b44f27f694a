_target_: hrleval.perturbations.noise.ObservationNoise
std: 0.1
