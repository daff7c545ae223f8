import numpy as np
import pytest
import torch

from medswarm.config.classification import TreeParams
from medswarm.data.targets import TargetSpec
from medswarm.errors import UserError
from medswarm.inference.gradcam import compute_grad_cam
from medswarm.inference.inference_model import InferenceModel
from medswarm.inference.roi_crop import crop_around_mask
from medswarm.models.classifier import Classifier, SplitBackbone
from medswarm.models.cnn import Cnn
from medswarm.models.specs import CnnSpec
from medswarm.tasks.registry import create_task
from medswarm.training.tree_profiling import profile_split_depths

SIDES = {"test_resnet": 64, "test_convnext": 64, "test_efficientnet": 64, "test_vit": 160, "ssc": 32}


def build_cnn(backbone, **options):
    return Cnn(CnnSpec(backbone=backbone, classes=3, **options)).eval()


@pytest.mark.parametrize("backbone", SIDES)
@pytest.mark.parametrize("shared", [0, 0.5, 0.8])
def test_split_backbone_preserves_output_and_copies_weights(backbone, shared):
    cnn, images = build_cnn(backbone, views=2), torch.rand(2, 6, SIDES[backbone], SIDES[backbone])
    split_backbone = SplitBackbone.from_extractor(cnn, shared)
    head = split_backbone.prepend_copied_blocks(cnn.head).eval()
    torch.testing.assert_close(head(split_backbone.extractor.extract_features(images)), cnn(images))
    assert set(head.backbone.parameters()).isdisjoint(cnn.parameters())
    parameters = [*split_backbone.extractor.parameters(), *head.backbone.parameters()]
    assert sum(map(torch.numel, parameters)) == sum(map(torch.numel, cnn.backbone.parameters()))


def test_cost_decreases_with_shared_fraction(device):
    extractor = SplitBackbone.from_extractor(build_cnn("test_resnet")).extractor
    rows = profile_split_depths(extractor, torch.rand(1, 3, 32, 32), 3, TreeParams(shared=0.6), device)
    assert [row["shared"] for row in rows if row["used"]] == [0.6] and len(rows) == 6
    assert (rows[0]["shared_parameters"], rows[-1]["shared_parameters"]) == (0, 1)
    for cost in ("added_megabytes", "gflops"):
        assert [row[cost] for row in rows] == sorted((row[cost] for row in rows), reverse=True)
    copies = 3 * 4 * sum(map(torch.numel, extractor.parameters())) / 1e6
    assert rows[0]["added_megabytes"] - rows[-1]["added_megabytes"] == pytest.approx(copies)


@torch.no_grad()
def test_ensemble_averages_probabilities_and_flips_average_logits():
    members, images = [build_cnn("test_resnet") for _ in range(2)], torch.rand(3, 3, 32, 32)
    classifier = Classifier(
        (SplitBackbone.from_extractor(cnn).extractor for cnn in members),
        (cnn.head for cnn in members),
    )
    task = create_task(TargetSpec("multiclass", ("a", "b", "c")))
    model = InferenceModel(classifier, task, "horizontal", task.create_postprocessing(np.ones(3), np.ones(3)))
    expected = sum(((cnn(images) + cnn(images.flip(3))) / 2).softmax(1) for cnn in members) / 2
    torch.testing.assert_close(model(images)[0].float(), expected)


def test_unsupported_drop_path_raises_user_error():
    with pytest.raises(UserError, match="drop_path to 0"):
        build_cnn("vgg11", drop_path=0.1)


@pytest.mark.parametrize("backbone", SIDES)
def test_grad_cam_has_image_size_and_unit_range(backbone):
    cnn, side = build_cnn(backbone), SIDES[backbone]
    maps = compute_grad_cam(cnn, cnn.head, torch.rand(1, 3, side, side).repeat(3, 1, 1, 1), torch.arange(3))
    assert maps.shape == (3, side, side) and maps.min() >= 0 and maps.max() == 1


def test_grad_cam_of_linear_head_matches_class_activation_map():
    cnn, images = build_cnn("test_resnet"), torch.rand(1, 3, 96, 128)
    weights = cnn.head[-1].weight
    features = cnn.backbone.forward_features(cnn.normalize(images))
    for label in range(3):
        cam = torch.einsum("c,bchw->bhw", weights[label] - weights.mean(0), features).relu()
        cam = torch.nn.functional.interpolate(cam[None], (96, 128), mode="bilinear")[0]
        actual = compute_grad_cam(cnn, cnn.head, images, torch.tensor([label]))
        torch.testing.assert_close(actual, cam / cam.max().clamp(min=1e-12), atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(20))
def test_roi_crop_contains_entire_enlarged_lesion(seed):
    rng, mask = np.random.default_rng(seed), np.zeros((60, 80), bool)
    (top, left), side = rng.integers([0, 0], [40, 60]), rng.integers(14, 21)
    mask[top : top + side, left : left + side] = True
    image = np.repeat(mask[..., None], 3, 2).astype(np.uint8) * 255
    zoom = 60 / (1.2 * side)
    assert (crop_around_mask(image, mask)[..., 0] > 127).sum() == pytest.approx((side * zoom) ** 2, rel=0.1)
    assert crop_around_mask(image, np.zeros_like(mask)) is image
