"""What may be known of an item while its prompt is made. There is no field for a reference or a rubric."""

import msgspec


class ChainStep(msgspec.Struct, frozen=True):
    step_id: str
    question: str
    timepoints_used: list[str | int] | None = None


class BrainTraceItem(msgspec.Struct, frozen=True):
    item_id: str
    answer_type: str
    track: str = "broadQA"
    template: str | None = None
    question: str = ""
    options: list[str] = []
    chain_steps: list[ChainStep] = []
    shown_tp_labels: list[str] = []
    shown_relative_days_from_first_tp: list[float | None] = []
    chain_anchor_tp_indices: list[int] = []
    patient_id_anon: str = ""
    study_uids: list[str] = []
    input_modalities: list[str] = []
    input_planes: list[str] = []
    slice_selection_rule: str = ""
    image_relpaths: list[str] = []
    volume_relpath: str | None = None

    @property
    def has_volume(self) -> bool:
        return bool(self.volume_relpath or self.chain_steps)

    @property
    def visits(self) -> list[str]:
        """The label of each timepoint shown."""
        count = max(len(self.study_uids), len(self.shown_tp_labels), 1)
        return [*self.shown_tp_labels, *(f"TP{at}" for at in range(len(self.shown_tp_labels), count))]
