# Follows a route by rules, in the town or in CARLA.
_target_: hrleval.agents.autopilot.Autopilot
speed: 7.0
foresight: 2.0
