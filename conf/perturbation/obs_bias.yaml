_target_: hrleval.perturbations.noise.ObservationBias
offset: 0.1
units: raw
entries: null
