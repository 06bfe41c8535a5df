import pytest
import torch
from torch import nn

from reason_train.data.tensors import ExamTensors
from reason_train.engine.checkpoint import CheckpointManager
from reason_train.engine.objective import Objective
from reason_train.engine.trainer import Trainer
from reason_train.settings import PRESETS
from reason_train.stages.segmentation import Supervised


class ThresholdSegmenter(nn.Module):
    """Predicts the antrum wherever the normalized image is positive."""

    def forward(self, images):
        return 100 * images, None


@pytest.mark.parametrize(
    ("predicted_row_count", "true_row_count", "expected_dice"), [(0, 0, 1), (2, 0, 0), (0, 2, 0), (2, 6, 0.5)]
)
def test_validation_dice_handles_empty_masks(tmp_path, predicted_row_count, true_row_count, expected_dice):
    images, masks = torch.zeros(2, 1, 2, 8, 8, dtype=torch.uint8)
    images[..., :predicted_row_count, :] = 255
    masks[..., :true_row_count, :] = 255
    spacing, has_mask = torch.ones(1, 2, 2), torch.ones(1, 2, dtype=torch.bool)
    exams = ExamTensors(images, images, masks, has_mask, spacing, spacing, torch.eye(3)[:1])
    objective = Supervised(ThresholdSegmenter(), exams, exams, Trainer(tmp_path, PRESETS["quick"]))
    assert objective.compute_validation_score() == expected_dice


@pytest.mark.parametrize(
    ("scores", "expected_step"), [((0.2, 0.9, 0.5), 2), ((0.7, 0.1, 0.7), 3), ((None, None, None), 3)]
)
def test_best_checkpoint_is_last_with_highest_score_across_restarts(tmp_path, scores, expected_step):
    for step, score in enumerate(scores, start=1):
        objective = Objective()
        objective.network = nn.Linear(1, 1)
        checkpoints = CheckpointManager(tmp_path, "phase", objective, torch.optim.SGD(objective.parameters()))
        assert checkpoints.restore_state() == step - 1
        nn.init.constant_(objective.network.weight, step)
        checkpoints.save_state(step, score)
    checkpoints.load_best_weights()
    assert objective.network.weight.item() == expected_step
