# CARLA's CoRL2017 and NoCrash suites, on a server of yours.
_target_: hrleval.envs.driving.carla.Carla
suite: FullTown01-v0  # A suite, an alias such as town1, a file of episodes, or a list of those.
poses: null  # The folder that holds corl2017/ and carla100/.
episodes_per_suite: null
subset: balanced  # or first, as DI-drive chooses them
weathers: null  # 1 to 14, or the names of CARLA's presets
options: {}
fail_on: []  # stuck, ran_light, off_road, wrong_way, off_route
traffic: null  # di-drive, the default, or mixed
servers: ["localhost:2000"]
cameras: []  # rgb, segmentation
