"""Attention in float64, with a bound on each element's error in the kernels' arithmetic."""

import torch


def _rounding(x):
    """The error of rounding to a dtype, as (relative, absolute below its normal range)."""
    info = torch.finfo(x.dtype)
    return info.eps / 2, info.eps / 2 * info.smallest_normal


class Attention:
    """Tensors are [..., rows, width], and `is_seen` is [..., queries, keys].

    Each result is a pair of the exact value and the error before its own rounding.
    """

    def __init__(self, q, k, v, is_seen, scale=None, softcap=None, added=0, kept=1):
        """`added` is a mask of floats, and `kept` what dropout multiplies each weight by."""
        self.unit, self.tiny = _rounding(q)
        is_fp8 = q.element_size() == 1
        self.q, self.k, self.v = q, k, v = q.double(), k.double(), v.double()
        self.scale = scale = scale or q.shape[-1] ** -0.5
        scores, self.kept, self.slopes, self.slope_error = scale * q @ k.mT, kept, 1, 0
        if softcap:
            scores = softcap * (scores / softcap).tanh()
            self.slopes = 1 - (scores / softcap) ** 2
        is_seen = is_seen & (scores + added != -torch.inf)
        scores = (scores + added).masked_fill(~is_seen, -torch.inf)
        lse = scores.logsumexp(-1, keepdim=True)
        self.weights = weights = scores.softmax(-1).masked_fill(~is_seen, 0)
        # A float32 sum's error grows with the root of its length. That of a score is relative in
        # its weight, and so is that of the approximate exponential.
        largest = (scale * q.abs() @ k.abs().mT).max() if scores.numel() else 0
        self.drift = 2**-23 * (q.shape[-1] ** 0.5 * largest + max(scores.shape[-2:]) ** 0.5 + 8)
        # Tensor cores cut each term of a sum of fp8 products to 13 bits below the largest.
        self.drift += 2**-13 * largest * is_fp8
        if softcap:
            # For 16-bit inputs, the hyperbolic tangent keeps 11 bits.
            tanh_error = 2**-11 if self.unit > 2**-20 else 2**-21
            self.drift, self.slope_error = (
                self.drift + tanh_error * min(softcap, largest),
                2 * tanh_error,
            )
        self.weight_error = ((self.unit + 2 * self.drift) * weights + self.tiny * is_seen) * kept
        self.out = (weights * kept) @ v, self.weight_error @ v.abs()
        self.lse = lse[..., 0], self.drift

    def gradients(self, d_out, d_lse):
        """Those of q, k and v."""
        d_out, d_lse, weights = d_out.double(), d_lse.double()[..., None], self.weights
        out, out_error = self.out
        d_weights = d_out @ self.v.mT * self.kept
        d_scores = weights * (d_weights - (out * d_out).sum(-1, keepdim=True) + d_lse)
        # The mean is taken from the rounded output, and the scores' gradient is rounded once.
        mean_error = ((out_error + self.unit * out.abs()) * d_out.abs()).sum(-1, keepdim=True)
        error = weights * (mean_error + self.drift * d_out.abs() @ self.v.abs().mT * self.kept)
        error += (self.unit + 2 * self.drift) * (d_scores.abs() + error) + self.tiny * (weights > 0)
        error += self.slope_error * d_scores.abs()
        d_scores = d_scores * self.slopes
        return (
            (self.scale * d_scores @ self.k, self.scale * error @ self.k.abs()),
            (self.scale * d_scores.mT @ self.q, self.scale * error.mT @ self.q.abs()),
            ((weights * self.kept).mT @ d_out, self.weight_error.mT @ d_out.abs()),
        )
