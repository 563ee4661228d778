"""Stores the weights, optimizer state and progress in one file, so that all are from the same iteration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from refinedet_gluon.config.model_spec import ModelSpec
from refinedet_gluon.config.spec_schema import decode_spec, encode_spec
from refinedet_gluon.data.splits import Fingerprint
from refinedet_gluon.graph.model import Model, infer_weight_shapes
from refinedet_gluon.runtime.files import PathLike
from refinedet_gluon.training.state import LossMeter, TrainerState
from refinedet_gluon.weights.params_file import read_params, write_params


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    data_fingerprint: Fingerprint
    state: TrainerState  # its iteration also determines the learning rate, data order and augmentation
    arrays: Mapping[str, np.ndarray]  # "weight/NAME", "average/NAME" (the EMA) and the optimizer's moments

    @classmethod
    def from_model(cls, model: Model, data_fingerprint: Fingerprint) -> Checkpoint:
        return cls(
            model.spec, data_fingerprint, TrainerState(), {f"weight/{n}": w for n, w in model.weights.items()}
        )

    def get_model(self) -> Model:
        return Model(
            self.spec, {name: self.arrays[f"weight/{name}"] for name in infer_weight_shapes(self.spec)}
        )

    def encode_header(self) -> dict[str, Any]:
        """Format version 1. The keys must never change."""
        state, losses = self.state, self.state.losses
        totals = np.hstack([losses.loss_sums, losses.positive_counts, losses.filtered_fraction_sum]).tolist()
        return {
            "spec": encode_spec(self.spec),
            "data": self.data_fingerprint.train,
            "validation_data": self.data_fingerprint.val,
            "progress": {
                "iteration": state.iteration,
                "seconds": state.seconds,
                "history": state.history,
                "timed_iterations": state.timed_iterations,
                "timed_minutes": state.timed_minutes,
                "unreported": {"totals": totals if losses.image_count else [], "images": losses.image_count},
            },
        }

    @classmethod
    def from_header(
        cls, path: object, header: dict[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> Checkpoint:
        progress, losses = header["progress"], LossMeter()
        if totals := progress["unreported"]["totals"]:
            loss_sums, positive_counts = np.reshape(totals[:-1], (2, -1))
            losses = LossMeter(loss_sums, positive_counts, totals[-1], progress["unreported"]["images"])
        state = TrainerState(
            progress["iteration"],
            progress["seconds"],
            progress["history"],
            losses,
            *map(progress.get, ("timed_iterations", "timed_minutes")),
        )
        fingerprint = Fingerprint(header["data"], header.get("validation_data"))
        return cls(decode_spec(path, header), fingerprint, state, arrays)

    def write(self, path: PathLike) -> None:
        write_params(path, "checkpoint", self.encode_header(), self.arrays)

    @classmethod
    def read(cls, path: PathLike) -> Checkpoint:
        return cls.from_header(path, *read_params(path, "checkpoint"))
