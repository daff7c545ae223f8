"""Decoding of positions in the unit cube into segmentation model candidates."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from medswarm.config.search import FcednSpace, ModelLimits, SearchSpace, SmpSpace, WideFcednSpace
from medswarm.models import segmenter
from medswarm.models.specs import Candidate, Conv, Down, FcednSpec, SmpSpec, Up

measure_cached = cache(segmenter.measure_segmenter)


class GeneReader:
    """Reads a position gene by gene. A `width` below 1 scales filter counts toward their lower bound."""

    def __init__(self, position: Sequence[float], width: float = 1.0) -> None:
        self.values: Iterator[float] = map(float, position)
        self.width = width

    def read_integer(self, bounds: tuple[int, int], scale: float = 1.0) -> int:
        low, high = bounds
        return min(high, low + int(next(self.values) * scale * (high - low + 1)))

    def read_choice[Option](self, options: Sequence[Option]) -> Option:
        return options[self.read_integer((0, len(options) - 1))]

    # Floats are rounded so that nearly identical candidates share one cache entry.
    def read_float(self, bounds: tuple[float, float]) -> float:
        return round(bounds[0] + next(self.values) * (bounds[1] - bounds[0]), 2)

    def read_log_float(self, bounds: tuple[float, float]) -> float:
        return float(f"{bounds[0] * (bounds[1] / bounds[0]) ** next(self.values):.1e}")

    def read_conv(self, space: FcednSpace | WideFcednSpace, level: int, step: int = 1) -> Conv:
        """Read a filter count and kernel size. Deeper levels have fewer pixels and are narrowed less."""
        low, high = space.filters
        steps = self.read_integer((0, (high - low) // step), min(1, self.width * 2**level))
        return Conv(filters=low + steps * step, kernel=self.read_integer(space.kernel))


def _decode_fcedn(space: FcednSpace, genes: GeneReader) -> Candidate:
    def read_convs(level: int) -> tuple[Conv, Conv]:
        return genes.read_conv(space, level), genes.read_conv(space, level)

    read_pool = partial(genes.read_integer, space.pool)
    encoder = tuple(
        Down(convs=read_convs(level), pool=read_pool(), dropout=genes.read_float(space.dropout))
        for level in (0, 1)
    )
    decoder = tuple(Up(unpool=read_pool(), convs=read_convs(level)) for level in (1, 0))
    return Candidate(network=FcednSpec(encoder=encoder, decoder=decoder))


def _decode_fcedn_wide(space: WideFcednSpace, genes: GeneReader) -> Candidate:
    depth = genes.read_integer(space.depth)
    skips, residual = genes.read_choice(space.skips), genes.read_choice(space.residual)
    pool_size, dropout = genes.read_integer(space.pool), genes.read_float(space.dropout)
    levels = [genes.read_conv(space, level, space.filter_step) for level in range(depth)]
    encoder = tuple(Down(convs=(conv, conv), pool=pool_size, dropout=dropout) for conv in levels)
    decoder = tuple(Up(unpool=pool_size, convs=(conv, conv)) for conv in reversed(levels))
    return Candidate(network=FcednSpec(encoder=encoder, decoder=decoder, skips=skips, residual=residual))


def _decode_smp(space: SmpSpace, genes: GeneReader) -> Candidate:
    network = SmpSpec(
        architecture=genes.read_choice(space.architectures), encoder=genes.read_choice(space.encoders)
    )
    lr, loss = genes.read_log_float(space.lr), genes.read_choice(space.losses)
    return Candidate(network=network, pretrained=space.pretrained, lr=lr, loss=loss)


# Space kind -> (decoding function, gene count function).
SPACES: dict[str, tuple[Callable[[Any, GeneReader], Candidate], Callable[[Any], int]]] = {
    "fcedn": (_decode_fcedn, lambda space: 22),
    "fcedn_wide": (_decode_fcedn_wide, lambda space: 5 + 2 * space.depth[1]),
    "smp": (_decode_smp, lambda space: 4),
}


def count_dimensions(space: SearchSpace) -> int:
    return SPACES[space.kind][1](space)


def decode_position(space: SearchSpace, position: Sequence[float], limits: ModelLimits) -> Candidate:
    """Decode `position`, bisecting the width until the candidate is within `limits` or at its minimum."""

    def decode_at_width(width: float) -> Candidate:
        return SPACES[space.kind][0](space, GeneReader(position, width))

    if is_within_limits(decode_at_width(1), limits):
        return decode_at_width(1)
    low, high = 0.0, 1.0
    for _ in range(7):
        middle = (low + high) / 2
        low, high = (middle, high) if is_within_limits(decode_at_width(middle), limits) else (low, middle)
    return decode_at_width(low)


def is_within_limits(candidate: Candidate, limits: ModelLimits) -> bool:
    if limits == ModelLimits():
        return True
    sizes = zip(measure_cached(candidate.network), (limits.parameters, limits.flops_per_pixel), strict=True)
    return all(limit is None or size <= limit for size, limit in sizes)
