_target_: hrleval.perturbations.levels.OptionForbid
options: null  # names or patterns, such as [*3+4*]
p: 1.0
