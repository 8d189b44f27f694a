_target_: hrleval.perturbations.delays.ActionRepeat
steps: 1
