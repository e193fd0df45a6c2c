"""nnU-Net imports every module in the folder that `nnUNet_extTrainer` names, so this one stands alone there."""

from volgrid.interop.nnunet.trainer import VolgridTrainer  # noqa: F401
