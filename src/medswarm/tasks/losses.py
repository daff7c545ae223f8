"""Losses between logits and target coverage in 0..1, both [B, 1, H, W]."""

from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as bce


def compute_dice_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Average per image, as the metrics do, so that a small lesion counts as much as a large one."""
    probability = logits.sigmoid()
    overlap, total = (probability * targets).sum((1, 2, 3)), (probability + targets).sum((1, 2, 3))
    return 1 - ((2 * overlap + 1) / (total + 1)).mean()


def compute_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return ((logits.sigmoid() - targets) ** 2 * bce(logits, targets, reduction="none")).mean()


MASK_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "bce_dice": lambda logits, targets: bce(logits, targets) + 2 * compute_dice_loss(logits, targets),
    "bce": bce,
    "dice": compute_dice_loss,
    "focal": compute_focal_loss,
}
