_target_: hrleval.perturbations.delays.ActionDelay
steps: 1
