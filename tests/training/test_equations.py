"""The paper's equations 1-13, against values computed with scalar arithmetic."""

from math import exp, log

import numpy as np
import pytest
import torch
from torch import nn

from reason_sdk import ops
from reason_train import losses
from reason_train.models.classifier import DualBranch
from reason_train.settings import PRESETS, ClassifierSettings
from reason_train.stages.segmentation import extract_largest_component


def create_image(*values):
    return torch.tensor(values, dtype=torch.float32).view(1, 1, 2, 2)


def create_logits(*probabilities):
    return create_image(*probabilities).logit()


def compute_equation_8(probabilities, targets):
    def compute_dice_loss(p, g):
        return 1 - 2 * sum(a * b for a, b in zip(p, g, strict=True)) / sum(v * v for v in (*p, *g))

    background = compute_dice_loss([1 - p for p in probabilities], [1 - g for g in targets])
    entropy = -sum(log(p if g else 1 - p) for p, g in zip(probabilities, targets, strict=True)) / len(targets)
    return (compute_dice_loss(probabilities, targets) + background) / 2 + entropy


M = create_image(1, 1, 0, 0)
Y_UL, Y_LU = create_logits(0.9, 0.2, 0.6, 0.3), create_logits(0.7, 0.4, 0.1, 0.8)


def test_equations_1_and_5_add_the_two_losses():
    assert losses.segmentation_loss(torch.tensor(0.5), torch.tensor(0.25), 1.0) == 0.75
    assert losses.segmentation_loss(torch.tensor(0.5), torch.tensor(0.25), 0.5) == 0.625


def test_equations_2_and_3_swap_the_patch():
    x_ul, x_lu = losses.copy_paste(create_image(1, 2, 3, 4), create_image(5, 6, 7, 8), M)
    assert x_ul.flatten().tolist() == [5, 6, 3, 4]
    assert x_lu.flatten().tolist() == [1, 2, 7, 8]


def test_patch_mask_is_one_square_with_requested_area():
    torch.manual_seed(0)
    m = losses.patch_mask(torch.zeros(20, 1, 64, 64), 0.25)
    assert (m.sum(dim=(1, 2, 3)) == 32 * 32).all()
    assert (m.amax(dim=2).sum(dim=-1) == 32).all()
    assert len(m.unique(dim=0)) > 15


def test_equation_4_passes_composites_to_student_and_unlabeled_image_to_teacher(mean_teacher):
    objective, inputs_by_network = mean_teacher
    objective()
    (unlabeled,), ((x_ul, x_lu),) = (
        inputs_by_network["teacher"],
        [batch.chunk(2) for batch in inputs_by_network["student"]],
    )
    labeled = ops.normalize(torch.tensor(200 / 255))
    assert torch.allclose(unlabeled, ops.normalize(torch.tensor(50 / 255)))
    assert torch.isclose(x_ul, labeled).float().mean() == 0.75
    assert torch.allclose(x_ul + x_lu, labeled + unlabeled)


def test_equation_6_scores_only_labeled_pixels():
    expected = compute_equation_8([0.6, 0.3], [1, 0]) + compute_equation_8([0.7, 0.4], [0, 1])
    assert losses.supervised_loss(Y_UL, Y_LU, create_image(0, 1, 1, 0), M) == pytest.approx(
        expected, abs=1e-4
    )


def test_equation_7_scores_only_unlabeled_pixels():
    expected = compute_equation_8([0.9, 0.2], [1, 0]) + compute_equation_8([0.1, 0.8], [0, 1])
    assert losses.consistency_loss(Y_UL, Y_LU, create_image(1, 0, 0, 1), M) == pytest.approx(
        expected, abs=1e-4
    )


def test_equation_8_is_dice_plus_cross_entropy():
    # Each class has Dice loss 1 - 2 x 1 / (1 + 2), and every pixel costs log 2.
    loss = losses.region_loss(create_logits(0.5, 0.5, 0.5, 0.5), create_image(1, 1, 0, 0))
    assert loss == pytest.approx(1 / 3 + log(2), abs=1e-5)


def test_equation_9_averages_parameters_and_running_statistics():
    teacher, student = nn.BatchNorm2d(1), nn.BatchNorm2d(1)
    nn.init.constant_(student.weight, 3.0)
    student.running_mean.fill_(10.0)
    losses.update_teacher(teacher, student, 0.99)
    assert teacher.weight.item() == pytest.approx(1.02)
    assert teacher.running_mean.item() == pytest.approx(0.1)
    assert student.weight.item() == 3.0


def test_equation_10_attenuates_background_and_preserves_zero():
    guided = ops.guide(np.array([0.8, 0.8, 0.8, 0.0]), np.array([1.0, 0.0, 0.5, 1.0]), 0.25)
    assert guided == pytest.approx([0.8, 0.6, 0.7, 0.0])


def test_guidance_precedes_normalization():
    guided, total = ops.compute_classifier_input(
        np.array([[0, 255]], np.uint8), np.array([[0.0, log(3)]]), 0.5
    )
    assert guided[0] == pytest.approx([-0.449 / 0.226, (0.875 - 0.449) / 0.226], abs=1e-6)
    assert total == pytest.approx(1.25)


def test_equation_11_is_a_softmax():
    assert ops.softmax(np.log([1.0, 2.0, 5.0]) + 900) == pytest.approx([0.125, 0.25, 0.625])


def test_equation_12_weights_the_rld_view():
    rld, sup = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.1, 0.8])
    assert ops.fuse(rld, sup, 0.7) == pytest.approx([0.38, 0.24, 0.38])
    log_fused = losses.log_fuse(torch.tensor(rld).log(), torch.tensor(sup).log(), 0.7)
    assert log_fused.exp().tolist() == pytest.approx([0.38, 0.24, 0.38])


def test_equation_12_in_log_space_does_not_underflow():
    fused = losses.log_fuse(torch.tensor([-500.0]), torch.tensor([-501.0]), 0.7)
    assert fused.item() == pytest.approx(-500 + log(0.7 + 0.3 * exp(-1)))


def test_classifier_fuses_branch_probabilities():
    network = DualBranch(ClassifierSettings("compact"), 0.7, 64).eval()
    for branch, odds in ((network.rld, [5.0, 3, 2]), (network.sup, [1.0, 1, 8])):
        nn.init.zeros_(branch.head[-1].weight)
        branch.head[-1].bias.data = torch.tensor(odds).log()
    fused = network(torch.rand(1, 1, 64, 64), torch.rand(1, 1, 64, 64))[0]
    assert fused.exp()[0].tolist() == pytest.approx([0.38, 0.24, 0.38])


def test_equation_13_is_three_focal_losses():
    fused, rld, sup = (torch.tensor([[p, 1 - p - 0.1, 0.1]]).log() for p in (0.5, 0.8, 0.25))
    expected = -0.25 * log(0.5) + 0.3 * (-0.04 * log(0.8) - 0.5625 * log(0.25))
    loss = losses.classification_loss(fused, rld, sup, torch.tensor([[1.0, 0, 0]]), 0.3)
    assert loss.item() == pytest.approx(expected, abs=1e-6)


def test_pseudo_labels_keep_largest_component():
    predicted = -torch.ones(2, 1, 8, 8)
    predicted[0, 0, 0, 0] = predicted[0, 0, 4:7, 4:7] = 1
    labels = extract_largest_component(predicted)
    assert labels.sum(dim=(1, 2, 3)).tolist() == [9, 0]
    assert labels[0, 0, 0, 0] == 0


def test_paper_preset_matches_section_4_2():
    paper = PRESETS["paper"]
    assert (paper.image_size, paper.gamma, paper.beta, paper.labelled_fraction) == (256, 0.5, 0.7, 0.1)
    segmenter, classifier = paper.segmenter, paper.classifier
    assert (segmenter.steps, segmenter.batch_size, segmenter.ema, segmenter.patch_area) == (
        30_000,
        12,
        0.99,
        0.25,
    )
    assert (classifier.backbone, classifier.epochs, classifier.u) == ("densenet121.tv_in1k", 120, 0.3)
    for optimizer in (segmenter.optimiser, classifier.optimiser):
        assert (optimizer.kind, optimizer.learning_rate, optimizer.weight_decay) == ("sgd", 0.01, 1e-4)
    assert segmenter.method == "bcp"
    assert not (paper.use_outline or paper.calibrate or segmenter.strong_augmentation)


@pytest.fixture
def mean_teacher(tmp_path, monkeypatch):
    """The objective on constant images (200 with a mask, 50 without), and each network's inputs."""
    from reason_train.data import augmentation
    from reason_train.data.tensors import ExamTensors
    from reason_train.engine.trainer import Trainer
    from reason_train.models.unet import create_segmenter
    from reason_train.stages.segmentation import MeanTeacher

    for name in ("apply_spatial_transform", "augment_intensity"):
        monkeypatch.setattr(augmentation, name, lambda images, *_: images)
    images = torch.tensor([200, 50], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 2, 64, 64)
    has_mask = torch.tensor([[True, True], [False, False]])
    exams = ExamTensors(
        images, images, images * 0, has_mask, torch.ones(2, 2, 2), torch.ones(2, 2, 2), torch.eye(3)[:2]
    )
    trainer = Trainer(tmp_path, PRESETS["paper"])
    objective = MeanTeacher(create_segmenter("compact").to(trainer.device), exams, exams, trainer)
    inputs_by_network = {"teacher": [], "student": []}
    objective.teacher.register_forward_pre_hook(
        lambda _, arguments: inputs_by_network["teacher"].append(arguments[0].cpu())
    )
    objective.network.register_forward_pre_hook(
        lambda _, arguments: inputs_by_network["student"].append(arguments[0].cpu())
    )
    return objective, inputs_by_network
