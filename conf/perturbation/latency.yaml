_target_: hrleval.perturbations.hardware.Latency
ms: 10.0
