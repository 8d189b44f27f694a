"""The agents: a module or folder for each, which the loop knows only through `protocols.Agent`."""
