"""nnU-Net's trainer, with batches and validation cases from a store in place of a preprocessed copy."""

import dataclasses
import os
import shutil
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from batchgenerators.utilities.file_and_folder_operations import save_pickle
from nnunetv2.evaluation.evaluate_predictions import compute_metrics_on_folder
from nnunetv2.paths import nnUNet_raw
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.default_n_proc_DA import get_allowed_n_proc_DA
from nnunetv2.utilities.utils import get_filenames_of_train_images_and_targets
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from volgrid.data.augment import Augment
from volgrid.data.read import Reader
from volgrid.data.workers.cache import VoxelCache
from volgrid.data.workers.epochs import rank_of
from volgrid.data.workers.memory import memory_limit
from volgrid.data.workers.packed import Packed
from volgrid.errors import VolgridError
from volgrid.interop.nnunet.batches import Batches
from volgrid.interop.nnunet.cohort import PlannedCase, RawCohort
from volgrid.predict.cases import CaseScans
from volgrid.predict.jobs import Job, Work
from volgrid.predict.masks.collector import MaskCollectorOptions, Segmentation
from volgrid.predict.networks.ensemble import Ensemble
from volgrid.predict.nnunet.plan import Plan
from volgrid.predict.nnunet.volumes import PlanPreprocessing
from volgrid.predict.outcomes import CaseOutcome, require_no_failure
from volgrid.predict.runner import run_jobs
from volgrid.store.nifti_arrays import NiftiHeader
from volgrid_kernels.threads import thread_count

_CASES_BETWEEN_BARRIERS = 20


class VolgridTrainer(nnUNetTrainer):
    """The plans, splits, network, loss, optimiser, logs and checkpoints are nnU-Net's own.

    `cache_share` of the memory that the job may use can hold decoded voxels, for all ranks together.
    """

    cache_share = 0.25

    @cached_property
    def _plan(self) -> Plan:
        plan = Plan.of(self.plans_manager.plans, self.configuration_name, self.dataset_json)
        if plan.takes_pictures:
            raise VolgridError("volgrid's batches are not made from pictures. Train on those with nnUNetTrainer.")
        return plan

    @cached_property
    def _cohort(self) -> RawCohort:
        plan, raw = self._plan, os.path.join(nnUNet_raw, self.plans_manager.dataset_name)  # noqa: PTH118 - it is no Path
        files = get_filenames_of_train_images_and_targets(raw, self.dataset_json)
        return RawCohort(files, plan, Path(self.preprocessed_dataset_folder_base) / "volgrid")

    def initialize(self) -> None:
        """nnU-Net asks its preprocessed copy only for the cases' names, and to unpack itself."""
        for name in ("get_training_transforms", "get_validation_transforms"):
            if getattr(type(self), name) is not getattr(nnUNetTrainer, name):
                raise VolgridError(
                    f"{type(self).__name__} has its own {name}, which volgrid's batches do not go through. Change the "
                    "augment of what batches() returns instead."
                )
        names = sorted(self._cohort.files)
        stand_in: Any = partial(lambda *_, **__: SimpleNamespace(identifiers=names))
        stand_in.get_identifiers, stand_in.unpack_dataset = lambda _: names, lambda *_, **__: None
        with patch(f"{nnUNetTrainer.__module__}.infer_dataset_class", lambda _: stand_in):
            super().initialize()

    def get_dataloaders(self) -> tuple[Iterator[Any], Iterator[Any]]:
        training, validation = self.batches()
        workers = min(get_allowed_n_proc_DA(), thread_count())
        return self._loader(training, workers), self._loader(validation, -(-workers // 2))

    def batches(self) -> tuple[Batches, Batches]:
        """For training and for validation."""
        angles, flat, _, mirrors = self.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
        recipe, (rank, ranks) = self._plan.recipe, rank_of()
        augment = dataclasses.replace(Augment.nnunet(), rotate=np.degrees(angles).round(6), thick_slice_rotate=None)
        augment = augment.with_flips(self._plan.volume_axes(mirrors))
        training, validation = (self._cohort.cases(names) for names in self.do_split())
        arrays = (source.array for one in (*training, *validation) for source in one.case.sources())
        reader = Reader.of(self._cohort.store, VoxelCache(arrays, int(self.cache_share * memory_limit() / ranks)))
        size, across = self.batch_size, 0 if flat or len(recipe.size) == 2 else None
        forced, seed = size - round(size * (1 - self.oversample_foreground_percent)), np.random.randint(2**31)
        first = Batches(
            Packed(training, PlannedCase), reader, recipe, size, forced, augment, across,
            self._get_deep_supervision_scales(), seed + 2 * rank,
        )  # fmt: skip
        cases = Packed(validation, PlannedCase)
        return first, dataclasses.replace(first, cases=cases, augment=Augment(), seed=first.seed + 1)

    def _loader(self, batches: Batches, workers: int) -> Iterator[Any]:
        return iter(
            DataLoader(batches, None, num_workers=workers, collate_fn=dict, pin_memory=self.device.type == "cuda")
        )

    def on_train_end(self) -> None:
        super().on_train_end()
        self.dataloader_train = self.dataloader_val = None  # which ends their workers, and frees the cache

    def save_checkpoint(self, filename: str) -> None:
        """Under the stock trainer's name where the network is the stock one, so that it runs without volgrid."""
        writer = self
        if self.build_network_architecture is nnUNetTrainer.build_network_architecture:
            vars(writer := object.__new__(nnUNetTrainer)).update(vars(self))
        nnUNetTrainer.save_checkpoint(writer, filename)

    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        folder, (rank, ranks) = Path(self.output_folder) / "validation", rank_of()
        folder.mkdir(exist_ok=True)
        flip = self._plan.volume_axes(self.inference_allowed_mirroring_axes)
        ensemble = Ensemble([self.network], self._plan.recipe, flip=flip, outputs="logits")
        masks = MaskCollectorOptions(self._plan.recipe.labels, save_probabilities)
        names = [str(name) for name in self.do_split()[1]]
        jobs = [Job(name, partial(self._validation_work, folder, name, masks)) for name in names[rank::ranks]]
        outcomes = list[CaseOutcome]()

        self.set_deep_supervision_enabled(False)
        for start in range(0, len(jobs), _CASES_BETWEEN_BARRIERS):
            end = start + _CASES_BETWEEN_BARRIERS
            run_jobs(ensemble, jobs[start:end], outcomes.append)
            # Every rank gets this far. If one ran far ahead, NCCL would give up waiting for the others.
            if self.is_ddp and end < len(names) // ranks:
                torch.distributed.barrier()
        self.set_deep_supervision_enabled(True)
        if self.is_ddp:
            torch.distributed.barrier()
        require_no_failure(outcomes)
        if rank == 0:
            self._evaluate(folder)

    def _validation_work(self, folder: Path, name: str, masks: MaskCollectorOptions, device: torch.device) -> Work:
        scans = dict(zip(self._plan.recipe.sequences, self._cohort.scans(name), strict=True))
        first = next(iter(scans.values()))
        as_in_its_files = CaseScans(name, scans, first.grid, in_file_order=True, numbered=True)
        volume = PlanPreprocessing(self._plan).volume(as_in_its_files, device)
        save = partial(self._export, folder, name, NiftiHeader.of(first))
        return Work(volume, masks.collector, save, masks.host_bytes(volume))

    def _export(self, folder: Path, name: str, header: NiftiHeader, result: Segmentation) -> None:
        """With nnU-Net's own writer, which wants the axes that its reader gives."""
        files, ending = self.plans_manager.image_reader_writer_class(), self.dataset_json["file_ending"]
        properties = files.read_seg(self._cohort.files[name]["label"])[1]
        files.write_seg(_as_read(result.mask, header, self._plan), str(folder / f"{name}{ending}"), properties)
        if result.probabilities is not None:  # as nnUNetv2_ensemble reads them
            scores = _as_read(result.probabilities, header, self._plan)
            np.savez_compressed(folder / f"{name}.npz", probabilities=scores.reshape(-1, *scores.shape[-3:]))
            save_pickle(properties, str(folder / f"{name}.pkl"))

    def _evaluate(self, folder: Path) -> None:
        """nnU-Net's later commands look for the references where its preprocessing would have copied them."""
        references, ending = (
            Path(self.preprocessed_dataset_folder_base) / "gt_segmentations",
            self.dataset_json["file_ending"],
        )
        references.mkdir(exist_ok=True)
        for name, paths in self._cohort.files.items():
            shutil.copy2(paths["label"], references / f"{name}{ending}")
        labels = self.label_manager
        scored = labels.foreground_regions if labels.has_regions else labels.foreground_labels
        files, summary = self.plans_manager.image_reader_writer_class(), str(folder / "summary.json")
        metrics = compute_metrics_on_folder(
            str(references), str(folder), summary, files, ending, scored, labels.ignore_label, min(thread_count(), 8)
        )
        for label, scores in metrics["mean"].items():
            self.logger.log_summary(f"final_val/class_{label}_dice", scores["Dice"])
        self.logger.log_summary("final_val/foreground_dice", dice := metrics["foreground_mean"]["Dice"])
        self.print_to_log_file("Validation complete")
        self.print_to_log_file("Mean Validation Dice: ", dice)


def _as_read(native: NDArray[Any], header: NiftiHeader, plan: Plan) -> NDArray[Any]:
    turned = plan.frame(header, [(0, length) for length in header.grid.shape]).cut(native)
    return np.moveaxis(turned, (-3, -2, -1), np.subtract(plan.transpose, 3))
