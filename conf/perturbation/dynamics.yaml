_target_: hrleval.perturbations.dynamics.Dynamics
scale: {}
set: {}
