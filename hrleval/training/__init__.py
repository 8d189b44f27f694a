"""The learners that the methods share: SAC, PPO, their replay, and the choice of a checkpoint.

A learner is an agent that also learns from the transitions which the evaluation loop yields, so
training needs no loop of its own.
"""
