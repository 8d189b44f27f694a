_target_: hrleval.perturbations.hardware.CentreOfMassShift
x: 0.02
y: 0.0
z: 0.0
body: null
