import pytest
import torch

from medswarm.errors import UserError
from medswarm.models.cnn import Cnn, choose_input_shape
from medswarm.models.registry import enforce_min_shape
from medswarm.models.specs import CnnSpec


@pytest.mark.parametrize("model", ["ssc", "xray_cnn_small", "inception_v3.tv_in1k"])
def test_reference_cnn_has_gradients_at_minimum_input_size(model):
    cnn = Cnn(CnnSpec(backbone=model, classes=3, frozen=0.3))
    logits = cnn(torch.rand(2, 3, *enforce_min_shape(model, choose_input_shape(model, (192, 100), 16))))
    logits.square().sum().backward()
    first, *_, last = cnn.backbone.parameters()
    assert logits.shape == (2, 3) and first.grad is None and last.grad.any()


@pytest.mark.parametrize(("model", "size", "side"), [("xray_cnn", 255, 30), ("xray_cnn_small", 64, 6)])
def test_xray_cnn_layers_match_paper(model, size, side):
    with torch.device("meta"):
        cnn = Cnn(CnnSpec(backbone=model, classes=3))
        assert cnn.backbone.blocks[:3](torch.empty(1, 3, size, size)).shape == (1, 64, side, side)
    inputs_and_units = [
        (27, 32),
        (288, 64),
        (576, 64),
        (64 * side**2, 1024),
        (1024, 512),
        (512, 128),
        (128, 3),
    ]
    assert sum(map(torch.numel, cnn.parameters())) == sum((n + 1) * m for n, m in inputs_and_units)


def test_pretrained_reference_cnn_raises_user_error():
    with pytest.raises(UserError, match="pretrained: false"):
        Cnn(CnnSpec(backbone="ssc", classes=2), pretrained=True)
