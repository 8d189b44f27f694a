# Brax or MuJoCo Playground parameters: an Orbax folder or a pickle.
_target_: hrleval.agents.libraries.LibraryCheckpoint
library: brax
checkpoint: ???
