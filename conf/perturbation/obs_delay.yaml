_target_: hrleval.perturbations.delays.ObservationDelay
steps: 1
entries: null
