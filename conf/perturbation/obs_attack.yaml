_target_: hrleval.perturbations.attack.ObservationAttack
epsilon: 0.05
method: pgd
steps: 10
units: raw
entries: null
