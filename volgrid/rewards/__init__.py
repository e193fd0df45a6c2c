"""Rewards for reinforcement learning. They import neither torch nor polars, and are safe after a fork."""

from volgrid.rewards.grounding import GroundingReward

__all__ = ["GroundingReward"]
