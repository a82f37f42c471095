"""Reinforcement learning: generation on the serving simulator, and learning on the training model."""
