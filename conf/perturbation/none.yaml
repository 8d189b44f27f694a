_target_: hrleval.perturbations.Unperturbed
