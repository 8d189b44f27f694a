_target_: hrleval.perturbations.faults.ObservationDropout
p: 0.1
fill: zero
entries: null
