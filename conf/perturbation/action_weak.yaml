_target_: hrleval.perturbations.faults.ActionWeak
loss: 0.5
entries: null
