_target_: hrleval.perturbations.hardware.Payload
kg: 1.0
body: null
