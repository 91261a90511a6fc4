"""Layers over sequences. If their features have a name, the steps are the axis called `axis`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from spool import _ops
from spool._arguments import SizeLike, TensorLike
from spool._core import Error, Tensor
from spool._tensor import tensor
from spool._trees import Container
from spool.nn._layers import Dropout, LayerNorm, Linear
from spool.nn._module import Features, FeaturesLike, Module, inverse_root, repeated, uniform


class Recurrent(Module):
    """`LSTM(8, 16)`, or `LSTM(feature=8, to={"hidden": 16}, axis="time")`.

    By position, x is [step, batch, in], unless `batch_first`. A state has a first axis, called
    "layer" if there are names, with an element for each layer and direction.
    """

    _gates: ClassVar[int]

    def __init__(
        self,
        input_size: FeaturesLike | None = None,
        hidden_size: FeaturesLike | None = None,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        *,
        bidirectional: bool = False,
        axis: str = "time",
        to: Mapping[str, int] | None = None,
        **axes: int,
    ) -> None:
        name, size = Features.read_by(self, "what it reads", input_size, axes).only(self)
        self._hidden, hidden = Features.of(self, "what it makes", hidden_size, to).only(self)
        if num_layers < 1 or (name is None) != (self._hidden is None):
            raise Error(
                f"{type(self).__name__}: it needs a layer, and names for both axes or neither"
            )
        self.axis: int | str = axis if name else -2 if batch_first else 0
        ways = ("", "_reverse") if bidirectional else ("",)
        self._layers = tuple(tuple(f"_l{n}{way}" for way in ways) for n in range(num_layers))
        rows, bound, weights = self._gates * hidden, inverse_root(hidden), vars(self)
        for layer in self._layers:
            for suffix in layer:
                weights["weight_ih" + suffix] = uniform((rows, size), bound, (None, name))
                weights["weight_hh" + suffix] = uniform((rows, hidden), bound, (None, self._hidden))
                weights["bias_ih" + suffix] = uniform((rows,), bound) if bias else None
                weights["bias_hh" + suffix] = uniform((rows,), bound) if bias else None
            name, size = self._hidden, hidden * len(ways)

    def _run(self, sweep: Callable[..., Any], x: Any, states: Sequence[Any]) -> list[Tensor]:
        """The output, and then the states."""
        layers: int | str = "layer" if self._hidden else 0
        count = sum(map(len, self._layers))
        given = [_ops.unstack(state, layers) for state in states]
        if any(len(state) != count for state in given):
            raise Error(f"{type(self).__name__}: a state must have {count} layers and directions")
        last: list[Any] = []
        for layer in self._layers:
            outputs = []
            for way, suffix in enumerate(layer):
                kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
                weights = {kind: vars(self)[kind + suffix] for kind in kinds}
                initial = dict(zip(("hidden", "cell"), (s[len(last)] for s in given), strict=False))
                output, *final = sweep(x, **weights, **initial, axis=self.axis, reverse=way == 1)
                outputs.append(output)
                last.append(final)
            x = _ops.concatenate(outputs, self._hidden or -1)
        return [x, *(_ops.stack(state, layers) for state in zip(*last, strict=True))]


class LSTM(Recurrent):
    _gates = 4

    def forward(
        self, x: TensorLike, state: tuple[TensorLike, TensorLike] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The output, and the last hidden and cell states."""
        output, hidden, cell = self._run(_ops.lstm, x, state or ())
        return output, (hidden, cell)


class GRU(Recurrent):
    _gates = 3

    def forward(self, x: TensorLike, state: TensorLike | None = None) -> tuple[Tensor, Tensor]:
        """The output, and the last hidden state."""
        output, hidden = self._run(_ops.gru, x, () if state is None else (state,))
        return output, hidden


@dataclass(frozen=True)
class PagedCache(Container):
    """The keys and values that one attention layer has seen, as `paged_append` keeps them."""

    keys: Tensor
    values: Tensor
    block_table: TensorLike
    """[block], or [batch, block]."""
    block_size: int


class Attention(Module):
    """Self-attention, with the weights of PyTorch's MultiheadAttention.

    `Attention(64, 4)` takes [..., position, feature]; `Attention(embed=64, heads=4, axis="time")`
    takes any order. A mask is that of `attention`; by name, its axes are among "head", "key" and
    those of x. If x lacks `axis`, the positions are its last other axis, which must have no name.
    `kv_heads` is how many heads the keys and values have, if fewer.
    """

    def __init__(
        self,
        features: FeaturesLike | None = None,
        heads: int = 1,
        *,
        kv_heads: int | None = None,
        causal: bool = False,
        rotary: bool = False,
        bias: bool = True,
        axis: str = "time",
        **axes: int,
    ) -> None:
        name, size = Features.read_by(self, "its features", features, axes).only(self)
        shared = heads if kv_heads is None else kv_heads
        if min(heads, shared) < 1 or size % heads or heads % shared:
            raise Error(
                f"Attention: {size} features do not divide into {heads} heads that share {shared}"
                " of keys"
            )
        own = {name: size} if name else size
        out_proj = Linear(own, own, bias=False)
        rows = (heads + 2 * shared) * (size // heads)
        bound = math.sqrt(6) * inverse_root(rows + size)  # Glorot's.
        self.in_proj_weight = uniform((rows, size), bound, (None, name))
        self.in_proj_bias = repeated([rows], 0) if bias else None
        self.out_proj = out_proj
        self.out_proj.bias = repeated([size], 0, [name]) if bias else None
        self.heads, self.kv_heads, self.causal, self.rotary = heads, shared, causal, rotary
        self.axis = axis if name else None
        self._features, self._width = name or "", size // heads

    def forward(self, x: TensorLike, mask: TensorLike | None = None) -> Tensor:
        return self._attend(*self._project(x, 0), mask)

    def new_cache(self, block_table: TensorLike, blocks: int, block_size: int) -> PagedCache:
        """An empty cache of so many blocks."""
        shape = (blocks * block_size, self.kv_heads, self._width)
        keys, values = (_ops.zeros(shape, dtype=self.in_proj_weight.dtype) for _ in range(2))
        return PagedCache(keys, values, block_table, block_size)

    def decode(
        self, x: TensorLike, cache: PagedCache, start: SizeLike
    ) -> tuple[Tensor, PagedCache]:
        """Puts x into the cache from position `start` on, and attends to all that is there."""
        q, k, v = self._project(x, start)
        keys, k = _ops.paged_append(cache.keys, k, cache.block_table, cache.block_size, start)
        values, v = _ops.paged_append(cache.values, v, cache.block_table, cache.block_size, start)
        return self._attend(q, k, v, None), replace(cache, keys=keys, values=values)

    def _project(self, x: TensorLike, start: SizeLike) -> tuple[Tensor, Tensor, Tensor]:
        """q, k and v, as [..., head, position, feature]."""
        shape = (self.heads + 2 * self.kv_heads, self._width)
        into = dict(zip(("head", self._features), shape, strict=True)) if self.axis else shape
        every = _ops.linear(x, self.in_proj_weight, self.in_proj_bias)
        steps: int | str = -3
        if self.axis and self.axis in every.axes:
            steps = self.axis
        elif self.axis and every.axes[-2:-1] != (None,):
            advice = "name axes with `with_axes` or `rename`"
            raise Error(f"Attention: the input has no axis {self.axis!r}; {advice}")
        every = every.split(-1, into).moveaxis(steps, -2)
        q = every.slice(-3, 0, self.heads)
        k = every.slice(-3, self.heads, self.heads + self.kv_heads)
        v = every.slice(-3, self.heads + self.kv_heads)
        return (_ops.rotary(q, start), _ops.rotary(k, start), v) if self.rotary else (q, k, v)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: TensorLike | None) -> Tensor:
        if self.axis and self.axis in k.axes:
            k, v = k.rename({self.axis: "key"}), v.rename({self.axis: "key"})
        y = _ops.attention(q, k, v, mask, causal=self.causal)
        return self.out_proj(y.swapaxes(-3, -2).merge((-2, -1), self._features))


class TransformerBlock(Module):
    """x + attention(norm(x)), and then x + linear(gelu(linear(norm(x)))).

    The weights are those of PyTorch's TransformerEncoderLayer with `norm_first`. `feedforward` is
    by default four times the features, and `dropout` applies to what each half adds. The other
    arguments are those of `Attention`.
    """

    def __init__(
        self,
        features: FeaturesLike | None = None,
        heads: int = 1,
        feedforward: int | None = None,
        dropout: float = 0,
        *,
        kv_heads: int | None = None,
        causal: bool = False,
        rotary: bool = False,
        bias: bool = True,
        axis: str = "time",
        **axes: int,
    ) -> None:
        name, size = Features.read_by(self, "its features", features, axes).only(self)
        wide = feedforward or 4 * size
        own, hidden = ({name: size}, {"feedforward": wide}) if name else (size, wide)
        self.self_attn = Attention(
            own, heads, kv_heads=kv_heads, causal=causal, rotary=rotary, bias=bias, axis=axis
        )
        self.linear1, self.linear2 = Linear(own, hidden, bias), Linear(hidden, own, bias)
        self.norm1, self.norm2 = LayerNorm(own, bias=bias), LayerNorm(own, bias=bias)
        self.dropout = Dropout(dropout)

    def forward(self, x: TensorLike, mask: TensorLike | None = None) -> Tensor:
        return self._finish(x, self.self_attn(self.norm1(x), mask))

    def decode(
        self, x: TensorLike, cache: PagedCache, start: SizeLike
    ) -> tuple[Tensor, PagedCache]:
        """With a cache from `self_attn.new_cache`."""
        attended, cache = self.self_attn.decode(self.norm1(x), cache, start)
        return self._finish(x, attended), cache

    def _finish(self, x: TensorLike, attended: Tensor) -> Tensor:
        # The attention has named the features, which x may have had only by position.
        x, features = x if isinstance(x, Tensor) else tensor(x), attended.axes[-1]
        if features and features not in x.axes:
            x = x.with_axes((*x.axes[:-1], features))
        x = _ops.add(x, self.dropout(attended))
        return _ops.add(x, self.dropout(self.linear2(_ops.gelu(self.linear1(self.norm2(x))))))
