"""A timm backbone as a sequence of blocks, which can be frozen or split at any depth."""

from typing import Any

from timm.models import get_notrace_functions, group_parameters
from torch import fx, nn

from medswarm.errors import UserError


def get_block_indices(backbone: Any) -> dict[str, int]:
    """Map each parameter name to the index of its block, counted from the input."""
    return group_parameters(backbone, backbone.group_matcher(coarse=False), reverse=True)


def count_leading_blocks(backbone: Any, fraction: float) -> int:
    """Return the number of blocks in the first `fraction` of `backbone`."""
    return round(fraction * len(set(get_block_indices(backbone).values())))


def split_at_fraction(backbone: Any, fraction: float) -> tuple[nn.Module, nn.Module]:
    """Split `backbone` into two modules that share its weights and compute its output in sequence."""
    wrapped = nn.Sequential(backbone).eval()  # so that optional arguments keep their defaults when traced
    blocks = {f"0.{name}.": block for name, block in get_block_indices(backbone).items()}
    block_count = count_leading_blocks(backbone, fraction)

    def get_blocks_under(path: object) -> set[int]:
        return {block for name, block in blocks.items() if name.startswith(f"{path}.")}

    class BlockTracer(fx.Tracer):
        def is_leaf_module(self, module: nn.Module, path: str) -> bool:
            return path != "0" and len(get_blocks_under(path)) <= 1

    split_error = UserError(
        f"Cannot split the backbone after block {block_count} (classify.tree.shared={fraction}). "
        "Choose another value, or 1 to share the entire backbone."
    )
    try:
        nodes = list(BlockTracer(autowrap_functions=tuple(get_notrace_functions())).trace(wrapped).nodes)
    except (fx.proxy.TraceError, TypeError, RuntimeError) as error:
        raise split_error from error
    leading = [
        index
        for index, node in enumerate(nodes)
        if min(get_blocks_under(node.target), default=block_count) < block_count
    ]
    before, after = nodes[: max(leading, default=0) + 1], nodes[max(leading, default=0) + 1 :]
    crossing = [node for node in before if not node.users.keys().isdisjoint(after)]
    if len(crossing) != 1:
        raise split_error

    leading_graph, trailing_graph = fx.Graph(), fx.Graph()
    leading_graph.output(_copy_nodes(before, leading_graph, {})[crossing[0]])
    _copy_nodes(after, trailing_graph, {crossing[0]: trailing_graph.placeholder("activations")})
    return fx.GraphModule(wrapped, leading_graph), fx.GraphModule(wrapped, trailing_graph)


def _copy_nodes(
    nodes: list[fx.Node], graph: fx.Graph, copies: dict[fx.Node, fx.Node]
) -> dict[fx.Node, fx.Node]:
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    return copies
