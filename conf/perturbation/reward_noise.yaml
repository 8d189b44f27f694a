_target_: hrleval.perturbations.noise.RewardNoise
std: 0.1
