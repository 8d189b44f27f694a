_target_: hrleval.agents.autopilot.Autopilot
speed: 7.0
foresight: 2.0
