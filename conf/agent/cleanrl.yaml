# The weights that a CleanRL script saves.
_target_: hrleval.agents.libraries.LibraryCheckpoint
library: cleanrl
checkpoint: ???
