"""How a patch is moved and perturbed."""

from volgrid.data.augment.own_steps import IntensityStep
from volgrid.data.augment.settings import Augment

__all__ = ["Augment", "IntensityStep"]
