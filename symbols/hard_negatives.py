"""Hard negative mining."""

from refinedet_gluon.runtime.framework import HybridBlock, OperatorModule, Tensor
from refinedet_gluon.symbols.indexing import fill_unless


class MineHardNegatives(HybridBlock):
    """Selects each image's candidates with the highest loss, `ratio` for each positive.

    An image with no positives gets `background_negatives`. The paper uses 0, so that such an image
    contributes no loss.
    """

    def __init__(self, *, ratio: int = 3, background_negatives: int = 0) -> None:
        super().__init__()
        self._ratio = ratio
        self._background_negatives = background_negatives

    def hybrid_forward(
        self, F: OperatorModule, losses: Tensor, candidate_mask: Tensor, positive_mask: Tensor
    ) -> Tensor:
        """Non-negative losses and two masks, each (B, A), give the mask (B, A) of mined negatives."""
        num_positives = F.sum(positive_mask, axis=1, keepdims=True)
        num_negatives = num_positives * self._ratio + (num_positives == 0) * self._background_negatives
        # The comparison keeps NaN out of the sort.
        losses = fill_unless(F, candidate_mask * (losses >= 0), losses, -1)
        # Select every loss above the one at rank `num_negatives`, then its ties up to that count.
        ranked = F.sort(losses, axis=1, is_ascend=False)
        cutoff = F.expand_dims(F.pick(ranked, F.reshape(num_negatives, shape=(-1,)), axis=1), axis=1)
        is_above, is_tied = F.broadcast_lesser(cutoff, losses), F.broadcast_equal(cutoff, losses)
        num_ties = num_negatives - F.sum(is_above, axis=1, keepdims=True)
        return (
            is_above + is_tied * F.broadcast_lesser(F.cumsum(is_tied, axis=1) - 1, num_ties)
        ) * candidate_mask
