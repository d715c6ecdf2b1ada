"""The two steps of attention over a list of pairs, in G groups of C channels."""

from torch import Tensor

from ..._arguments import as_indices
from ..._runtime import as_float, require_rank, require_same_device, require_shape, require_tensors
from ..pointops._attention import attention_step1, weighted_sums


def _checked_pairs(
    index_target: Tensor, index_refer: Tensor, targets: Tensor, refers: Tensor
) -> tuple[Tensor, Tensor]:
    target = as_indices("index_target", index_target, len(targets))
    require_rank("index_target", target, "M")
    require_shape("index_refer", index_refer, len(target))
    require_same_device(features=targets, index_target=target, index_refer=index_refer)
    return target, as_indices("index_refer", index_refer, len(refers))


def attention_relation_step(
    query: Tensor, key: Tensor, weight: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """[M, G]: the sum of query[target] * key[refer] * weight over the channels.

    As upstream, `weight` [C] gets no gradient.
    """
    query, key = as_float("query", query), as_float("key", key)
    require_rank("query", query, "N", "G", "C")
    require_shape("key", key, *key.shape[:1], *query.shape[1:])
    require_shape("weight", weight, query.shape[2])
    require_same_device(query=query, key=key, weight=weight)
    pairs = _checked_pairs(index_target, index_refer, query, key)
    return attention_step1(query * weight.detach().to(query.dtype), key, *pairs)


def attention_fusion_step(
    weight: Tensor, value: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """Like `value` [N, G, C]: each target's sum of weight [M, G] * value[refer] over its pairs."""
    require_tensors(value=value)
    require_rank("value", value, "N", "G", "C")
    target, refer = _checked_pairs(index_target, index_refer, value, value)
    require_shape("weight", weight, len(target), value.shape[1])
    require_same_device(value=value, weight=weight)
    return weighted_sums(weight, value, target, refer, len(value))
