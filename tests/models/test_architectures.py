import numpy as np
import pytest
import torch
from scipy import ndimage
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from medswarm.config.search import FcednSpace, ModelLimits, WideFcednSpace
from medswarm.device.context import DeviceContext
from medswarm.errors import UserError
from medswarm.models import fcedn
from medswarm.models.cnn import Cnn, choose_input_shape
from medswarm.models.registry import list_models
from medswarm.models.segmenter import build_segmenter, measure_segmenter
from medswarm.models.specs import CnnSpec, Conv, SmpSpec
from medswarm.search.spaces import count_dimensions, decode_position
from medswarm.transforms.augmentation import compute_input_shape


@pytest.mark.parametrize(
    "space", [FcednSpace(filters=(2, 6)), WideFcednSpace(kind="fcedn_wide", filters=(2, 40))]
)
@pytest.mark.parametrize("seed", range(8))
def test_fcedn_preserves_input_size(space, seed):
    rng = np.random.default_rng(seed)
    model = build_segmenter(
        decode_position(space, rng.random(count_dimensions(space)), ModelLimits()).network
    )
    height, width = rng.integers(5, 40, size=2).tolist()
    assert model(torch.rand(2, 3, height, width)).shape == (2, 1, height, width)


@pytest.mark.parametrize("window", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("size", [(8, 10), (7, 9)])
def test_unpooling_matches_scipy_moving_average(window, size):
    features = torch.rand(2, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    enlarged = nn.functional.interpolate(features, size)
    expected = ndimage.uniform_filter(enlarged, window, mode="nearest", origin=window % 2 - 1, axes=(2, 3))
    assert fcedn.unpool_features(features, size, window).numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kernel", [3, 4, 5])
def test_decoder_convolution_matches_cropped_transposed_convolution(kernel):
    convolution_layer = fcedn.build_convolution(2, Conv(filters=3, kernel=kernel), transposed=True)
    features, start = torch.rand(1, 2, 7, 6), (kernel - 1) // 2
    full = nn.functional.conv_transpose2d(features, convolution_layer[-1].weight.flip(2, 3).transpose(0, 1))
    torch.testing.assert_close(convolution_layer(features), full[..., start : start + 7, start : start + 6])


def test_even_pool_window_pads_more_at_end():
    row = torch.tensor([-9.0, -1, -8, -7, -6, -5, -4]).view(1, 1, 1, 7)
    assert fcedn.pool_features(row, 4).flatten().tolist() == [-1, -1, -4, -4]


def test_smallest_fcedn_size_matches_closed_form():
    weights = 3 * 20 * 9 + 7 * 20 * 20 * 9
    at_full_size = 3 * 20 * 9 + 3 * 20 * 20 * 9 + 20
    parameters, flops = measure_segmenter(decode_position(FcednSpace(), np.zeros(22), ModelLimits()).network)
    assert parameters == weights + 8 * 2 * 20 + 21
    assert flops == 2 * (at_full_size + 4 * 20 * 20 * 9 // 4)


@pytest.mark.parametrize("architecture", list_models("architecture"))
def test_every_listed_architecture_trains(architecture):
    model = build_segmenter(SmpSpec(architecture=architecture, encoder="resnet10t.c3_in1k"))
    logits = model(torch.rand(2, 3, 32, 64))
    logits.sum().backward()
    assert logits.shape == (2, 1, 32, 64)
    assert next(model.backbone.parameters()).grad.abs().sum() > 0


@pytest.mark.parametrize("backbone", [*list_models("backbone"), "test_vit"])
def test_every_listed_backbone_classifies(backbone):
    shape = choose_input_shape(backbone, (192, 144), 64)
    assert Cnn(CnnSpec(backbone=backbone, classes=3))(torch.rand(2, 3, *shape)).shape == (2, 3)


def test_frozen_layers_keep_their_weights_and_statistics():
    model = Cnn(CnnSpec(backbone="resnet10t.c3_in1k", classes=2, frozen=0.5)).train()
    model(torch.rand(4, 3, 32, 32)).sum().backward()
    early, late = model.backbone.bn1, model.backbone.layer4[0].bn1
    assert early.weight.grad is None and not early.running_mean.any()
    assert late.weight.grad is not None and late.running_mean.any()


def test_missing_pretrained_weights_raise_user_error(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"resnet10t\.c3_in1k.*pretrained: false"):
        Cnn(CnnSpec(backbone="resnet10t.c3_in1k", classes=2), pretrained=True)
    with pytest.raises(UserError, match="pretrained: false"):
        build_segmenter(SmpSpec(architecture="unet", encoder="resnet10t.c3_in1k"), pretrained=True)


def test_input_shape_preserves_aspect_ratio_up_to_rounding():
    assert compute_input_shape((192, 144), 64) == (48, 64)
    assert compute_input_shape((192, 144), 160, 32) == (128, 160)
    assert compute_input_shape((400, 20), 64, 32) == (32, 64)


@pytest.mark.parametrize("native", [True, False])
def test_bf16_requires_native_cpu_support(native, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    with DeviceContext(torch.device("cpu"), "auto").create_autocast():
        assert nn.Conv2d(1, 1, 1)(torch.ones(1, 1, 2, 2)).dtype == (
            torch.bfloat16 if native else torch.float32
        )


@pytest.mark.parametrize("space", [FcednSpace(filters=(2, 9)), WideFcednSpace(kind="fcedn_wide")])
def test_fcedn_flop_count_matches_torch(space, monkeypatch):
    monkeypatch.setattr(
        fcedn, "unpool_features", lambda features, size, _: nn.functional.interpolate(features, size)
    )
    rng = np.random.default_rng(0)
    for side in (16, 21, 33, 40, 47, 64):
        model = build_segmenter(decode_position(space, rng.random(22), ModelLimits()).network).eval()
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            model(torch.zeros(1, 3, side, side))
        assert model.count_flops(side) == counter.get_total_flops()
