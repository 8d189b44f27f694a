# Routes through a grid town with traffic.
_target_: hrleval.envs.driving.town.Town
suite: grid-full  # A suite, an alias such as all, a file of episodes, or a list of those.
episodes_per_suite: null
weathers: null  # clear, rain, fog, snow
options: {}
fail_on: []  # stuck, off_road, wrong_way, off_route
