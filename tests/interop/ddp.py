"""`python -m tests.interop.ddp`: nnU-Net's distributed training in two processes, with the CPU in place of GPUs."""

import os
import sys
from unittest.mock import patch

import torch
from nnunetv2.run.run_training import get_trainer_from_args
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer


def rank_of_two(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    trainer = get_trainer_from_args("1", "3d_fullres", 1, "ShortVolgrid", device=torch.device("cpu"))
    trainer.device, trainer.grad_scaler = torch.device("cpu"), None
    with patch(
        f"{nnUNetTrainer.__module__}.DDP", lambda network, **_: torch.nn.parallel.DistributedDataParallel(network)
    ):
        trainer.initialize()
    torch.save(trainer.batches()[0][0]["data"].clone(), f"{folder}/{rank}.pt")
    trainer.run_training()
    trainer.perform_actual_validation()
    torch.distributed.barrier()
    os._exit(0)  # torch aborts if a Gloo thread is still freeing its last tensors when Python shuts down


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.multiprocessing.start_processes(rank_of_two, (sys.argv[1],), 2, start_method="fork")
