# An skrl agent's checkpoint.
_target_: hrleval.agents.libraries.LibraryCheckpoint
library: skrl
checkpoint: ???
