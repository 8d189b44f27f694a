_target_: hrleval.perturbations.faults.ActionRandom
p: 0.1
