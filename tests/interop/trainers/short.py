"""nnU-Net's trainer with each loader, on a budget that a CPU can meet. The environment gives the steps and the seed."""

import os

import numpy as np
import torch
from nnunetv2.training.lr_scheduler.polylr import PolyLRScheduler
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from volgrid.interop.nnunet.trainer import VolgridTrainer


class Short:
    def initialize(self):
        self.num_epochs, self.num_iterations_per_epoch = map(int, os.environ["EPOCHS_AND_STEPS"].split())
        self.num_val_iterations_per_epoch, self.initial_lr, self.save_every = 1, 0.005, 1
        np.random.seed(seed := int(os.environ.get("SEED", "0")))
        torch.manual_seed(seed)
        torch.set_num_threads(1)  # its threads spin when other tests hold the cores
        super().initialize()

    def configure_optimizers(self):
        optimiser = torch.optim.AdamW(self.network.parameters(), self.initial_lr, weight_decay=self.weight_decay)
        return optimiser, PolyLRScheduler(optimiser, self.initial_lr, self.num_epochs)

    def train_step(self, batch):
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            return super().train_step(batch)


class ShortStock(Short, nnUNetTrainer):
    def perform_actual_validation(self, save_probabilities=False):
        """Its held-out cases are predicted afterwards."""


class ShortVolgrid(Short, VolgridTrainer):
    pass
