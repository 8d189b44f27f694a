_target_: hrleval.perturbations.push.Push
force: 50.0
direction: x
body: null
start: 50
duration: 5
every: 100
