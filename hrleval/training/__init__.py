"""The shared learners. Each consumes the one loop, as an agent that learns from its transitions."""
