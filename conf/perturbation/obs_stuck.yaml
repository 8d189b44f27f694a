_target_: hrleval.perturbations.faults.ObservationStuck
p: 0.1
start: 0
entries: null
