"""Random loops of two gemms with arithmetic between them.

They have the form of attention, with weights that are small powers of two, so every sum is exact.
"""

import dataclasses
import random

import torch

import tegula
import tegula.language as T

CHIPS = (*["sm_90a"] * 7, "sm_80", "sm_100a", "sm_100a", "gfx950")
MASK_FORMS = ("before", "after", "if", "guarded", "weights")
SWITCHES = ("", "", "", "overlap", "turns", "mask_skipping", "persistence", "tile_queue")
LOWEST, FLOOR = -64.0, -3


@dataclasses.dataclass(frozen=True)
class Chain:
    chip: str = "sm_90a"
    #: The rows of a block, the keys of a step, and the width of both.
    tile: tuple[int, int, int] = (128, 128, 128)
    threads: int = 256
    stages: int = 2
    heads: int = 1
    queries: int = 128
    keys: int = 600
    #: A query sees the keys that are less than `window` before it or `ahead` after it.
    window: int = 10000
    ahead: int = 10000
    mask: str = "after"
    #: Whether the loop leaves out the steps in which no query sees a key.
    is_bounded: bool = False
    #: "own", "first" if they are loaded before the keys, or "keys" if those are the values too.
    values: str = "own"
    weights: str = "fragment"
    #: When the sums are rescaled: "early" or "late". "after" adds the product to them by hand.
    rescales: str = "late"
    carries: bool = False
    passes: int = 1
    without: str = ""
    #: Plain exponentials under fast math, from which it follows that a hidden tile changes nothing.
    is_softmax: bool = False
    #: The width of the values and the sums, if it is not that of the keys.
    value_width: int = 0

    @staticmethod
    def draw(seed):
        pick = random.Random(seed).choice
        rows = pick([64, 128, 128, 128, 192])
        tile = rows, pick([64, 96, 128, 128]), pick([64, 128, 128])
        chain = Chain(
            chip=pick(CHIPS if rows < 192 else CHIPS[:1]),
            tile=tile,
            threads=pick([2 * rows] * 5 + [256 if rows == 64 else 2 * rows]),
            stages=pick([0, 1, 2, 2, 2, 2, 3]),
            heads=pick([1, 1, 2]),
            queries=rows * pick([1, 2, 3]) - pick([0, 7]),
            keys=max(tile[1] * pick([0, 1, 2, 3, 5]) - pick([0, 0, 9]), 0),
            window=pick([10000, 10000, 150, 300]),
            ahead=pick([10000, 1, 200, -100]),
            mask=pick(MASK_FORMS),
            is_bounded=pick([False, True]),
            values=pick(["own", "own", "own", "first", "keys"]),
            weights=pick(["fragment"] * 4 + ["shared"]),
            rescales=pick(["late", "late", "early", "after"]),
            carries=pick([False, True]),
            passes=pick([1, 1, 1, 2]),
            without=pick(SWITCHES),
            is_softmax=pick([False, True]),
        )
        if chain.chip == "sm_90a" and pick([True, False, False, False, False]):
            values, width = pick([(chain.values, 64), ("keys", 512)])
            wide = {"tile": (64, pick([32, 64]), width), "value_width": 512, "values": values}
            return dataclasses.replace(chain, threads=256, **wide)
        return chain

    @property
    def sums_width(self):
        return self.value_width if self.value_width and self.values != "keys" else self.tile[2]

    def steps_of(self, row, most):
        """The first step of the block that starts at `row`, and the end of its steps."""
        rows, step, _ = self.tile
        return most(row - self.window + 1, 0) // step, (
            most(row + rows + self.ahead, 0) + step - 1
        ) // step

    def program(self):
        heads, queries, keys = T.dynamic("heads, queries, keys")
        (rows, step, depth), width = self.tile, self.sums_width
        masked, half = -T.infinity("float32"), "float16"

        @T.prim_func
        def main(
            Q: T.Tensor((heads, queries, depth), half),
            K: T.Tensor((heads, keys, depth), half),
            V: T.Tensor((heads, keys, width), half),
            Out: T.Tensor((heads, queries, width), "float32"),
        ):
            with T.Kernel(T.ceildiv(queries, rows), heads, threads=self.threads) as (block, h):
                q, k = T.alloc_shared((rows, depth), half), T.alloc_shared((step, depth), half)
                v = k if self.values == "keys" else T.alloc_shared((step, width), half)
                s, sums = (T.alloc_fragment((rows, n), "float32") for n in (step, width))
                p = getattr(T, f"alloc_{self.weights}")(s.shape, half)
                top, decay = (T.alloc_fragment(rows, "float32") for _ in range(2))
                row, first, end, count = block * rows, 0, T.ceildiv(keys, step), 0
                if self.is_bounded:
                    first, last = self.steps_of(row, T.max)
                    end = T.min(end, last)

                @T.macro
                def rescale():
                    for i, j in T.Parallel(rows, width):
                        sums[i, j] *= decay[i]

                T.copy(Q[h, row, 0], q)
                T.clear(sums)
                T.fill(top, LOWEST)
                for _ in range(self.passes):
                    for n in T.Pipelined(first, end, num_stages=self.stages):

                        @T.macro
                        def sees(i, j, key=n * step):
                            gap = row + i - (key + j)
                            return -self.ahead < gap < self.window and key + j < keys

                        if self.values == "first":
                            T.copy(V[h, n * step, 0], v)
                        T.copy(K[h, n * step, 0], k)
                        if self.mask == "before":
                            for i, j in T.Parallel(rows, step):
                                s[i, j] = 0 if sees(i, j) else masked
                        T.gemm(q, k, s, transpose_B=True, clear_accum=self.mask != "before")
                        if self.mask == "after":
                            for i, j in T.Parallel(rows, step):
                                s[i, j] = T.if_then_else(sees(i, j), s[i, j], masked)
                        if self.mask == "if" or (
                            self.mask == "guarded" and not (sees(0, step - 1) and sees(rows - 1, 0))
                        ):
                            for i, j in T.Parallel(rows, step):
                                if not sees(i, j):
                                    s[i, j] = masked
                        T.copy(top, decay)
                        T.reduce_max(s, top, clear=False)
                        for i in T.Parallel(rows):
                            fall = decay[i] - top[i]
                            decay[i] = T.exp2(fall if self.is_softmax else T.max(fall, -1))
                        if self.rescales == "early":
                            rescale()
                        for i, j in T.Parallel(rows, step):
                            weight = T.exp2(T.max(s[i, j] - top[i], FLOOR)) - 2.0**FLOOR
                            weight = T.exp2(s[i, j] - top[i]) if self.is_softmax else weight
                            s[i, j] = weight if self.mask != "weights" or sees(i, j) else 0
                        T.copy(s, p)
                        if self.rescales != "early":
                            rescale()
                        if self.carries:
                            count += n + 1
                        if self.values == "own":
                            T.copy(V[h, n * step, 0], v)
                        if self.rescales == "after":
                            product = T.alloc_fragment(sums.shape, "float32")
                            T.gemm(p, v, product, clear_accum=True)
                            for i, j in T.Parallel(rows, width):
                                sums[i, j] += product[i, j]
                        else:
                            T.gemm(p, v, sums)
                for i, j in T.Parallel(rows, width):
                    sums[i, j] += count
                T.copy(sums, Out[h, row, 0])

        return main

    def expected(self, q, k, v):
        rows, step, _ = self.tile
        padding = (0, 0, 0, -self.keys % step)
        k, v = (torch.nn.functional.pad(x.double(), padding) for x in (k, v))
        v, blocks = k if self.values == "keys" else v, []
        for row in range(0, self.queries, rows):
            own = q[:, row : row + rows].double()
            sums, count = own.new_zeros(*own.shape[:2], self.sums_width), 0
            top = torch.full_like(own[..., :1], LOWEST)
            first, last = self.steps_of(row, max) if self.is_bounded else (0, self.keys)
            for n in [*range(first, min(last, k.shape[1] // step))] * self.passes:
                key = torch.arange(n * step, (n + 1) * step)
                gap = torch.arange(row, row + own.shape[1])[:, None] - key
                is_seen = (-self.ahead < gap) & (gap < self.window) & (key < self.keys)
                s = own @ k[:, key].mT
                s = s if self.mask == "weights" else s.masked_fill(~is_seen, -torch.inf)
                before, top = top, top.maximum(s.amax(-1, keepdim=True))
                p = ((s - top).clamp(min=FLOOR).exp2() - 2.0**FLOOR) * is_seen
                decay = (before - top).clamp(min=-1).exp2()
                if self.is_softmax:
                    p, decay = (s - top).exp2() * is_seen, (before - top).exp2()
                sums = sums * decay + p @ v[:, key]
                count += (n + 1) * self.carries
            blocks.append(sums + count)
        return torch.cat(blocks, 1).float()

    def compile(self):
        configs = {f"tegula.disable_{self.without}": True} if self.without else {}
        configs["tl.enable_fast_math"] = self.is_softmax
        return tegula.compile(self.program(), target=self.chip, pass_configs=configs)

    def arguments(self):
        """Sparse queries keep many scores within reach of the highest."""
        depth, width = self.tile[2], self.sums_width
        sizes = (self.queries, depth), (self.keys, depth), (self.keys, width)
        q, k, v = (torch.randint(-1, 2, (self.heads, *size)).half() for size in sizes)
        # Plain exponentials stay exact only if the scores are very near each other.
        kept = torch.rand(q.shape).argsort(-1) < (2 if self.is_softmax else 6)
        return [q * kept, k, v, torch.full((self.heads, self.queries, width), torch.nan)]

    def check(self, run):
        """`run` takes the kernel and its arguments. Gives the kernel."""
        kernel, arguments = self.compile(), self.arguments()
        run(kernel, *arguments)
        torch.testing.assert_close(arguments[3], self.expected(*arguments[:3]), rtol=0, atol=0)
        return kernel
