import numpy as np
import pytest

from medswarm.config.search import FcednSpace, ModelLimits, SmpSpace, WideFcednSpace
from medswarm.search.spaces import count_dimensions, decode_position, is_within_limits, measure_cached

WIDE = WideFcednSpace(kind="fcedn_wide")


def extract_genes(spec):
    def get_conv_genes(level):
        return [value for conv in level.convs for value in (conv.filters, conv.kernel)]

    down = [value for level in spec.encoder for value in (*get_conv_genes(level), level.pool, level.dropout)]
    return down + [value for level in spec.decoder for value in (level.unpool, *get_conv_genes(level))]


def test_fcedn_genes_are_independent_and_span_paper_ranges():
    lowest, highest = (
        extract_genes(decode_position(FcednSpace(), np.full(22, end), ModelLimits()).network)
        for end in (0, 1)
    )
    assert lowest == [20, 3, 20, 3, 3, 0.2] * 2 + [3, 20, 3, 20, 3] * 2
    assert highest == [200, 5, 200, 5, 5, 0.4] * 2 + [5, 200, 5, 200, 5] * 2
    for gene, position in enumerate(np.eye(22)):
        expected = [*lowest[:gene], highest[gene], *lowest[gene + 1 :]]
        assert extract_genes(decode_position(FcednSpace(), position, ModelLimits()).network) == expected


def test_wide_space_spans_depths_and_connections():
    smallest, largest = (
        decode_position(WIDE, np.full(count_dimensions(WIDE), end), ModelLimits()).network for end in (0, 1)
    )
    assert (len(smallest.encoder), smallest.skips, smallest.residual) == (2, False, False)
    assert (len(largest.encoder), largest.skips, largest.residual) == (5, True, True)


def test_smp_space_decodes_lr_on_log_scale():
    candidate = decode_position(SmpSpace(kind="smp", lr=(1e-4, 1e-2)), [0.5, 0, 0.5, 1], ModelLimits())
    assert (candidate.network.architecture, candidate.network.encoder) == ("fpn", "resnet18.tv_in1k")
    assert (candidate.lr, candidate.loss, candidate.pretrained) == (1e-3, "focal", True)


@pytest.mark.parametrize("limits", [ModelLimits(parameters=150_000), ModelLimits(flops_per_pixel=150_000)])
def test_oversized_candidate_is_narrowed_to_limit(limits):
    position = np.random.default_rng(0).random(22)
    assert not is_within_limits(decode_position(FcednSpace(), position, ModelLimits()), limits)
    parameters, flops = measure_cached(decode_position(FcednSpace(), position, limits).network)
    assert 130_000 < (parameters if limits.parameters else flops) <= 150_000
