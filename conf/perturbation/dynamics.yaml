# Other masses, friction, motors, gravity or any physical parameter.
_target_: hrleval.perturbations.dynamics.Dynamics
scale: {}
set: {}
