_target_: hrleval.perturbations.delays.RewardDelay
steps: 1
