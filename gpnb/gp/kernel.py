"""What a kernel is, and how kernels combine. The formulas themselves are in `formulas.py`."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gpnb.arrays import FloatArray
from gpnb.gp.data import as_points
from gpnb.gp.device import CPU
from gpnb.gp.parameters import PER_INPUT, SCALES, Fixed, Parameter, Role, Values, checked, given_values, plain


@dataclass(frozen=True)
class Pairs:
    """Points `a` (n, d) and `b` (m, d): all n × m pairs, or the n pairs on the `diagonal`.

    `nearby` promises that all points lie within some thousand length scales, which allows quicker distances,
    of the precision `dtype`.
    """

    a: Tensor
    b: Tensor
    diagonal: bool = False
    nearby: bool = False
    dtype: torch.dtype = torch.float64

    def sides(self, origin: Any = None) -> tuple[Tensor, Tensor]:
        """Both sets of points, relative to `origin`, shaped to broadcast to (d, n, m) or (d, n)."""
        a, b = (self.a, self.b) if origin is None else (x - x.new_tensor(origin) for x in (self.a, self.b))
        a, b = a.T.contiguous(), b.T.contiguous()
        return (a, b) if self.diagonal else (a[:, :, None], b[:, None, :])

    def difference(self) -> Tensor:
        # Not the usual a² − 2ab + b², which loses all its digits on Unix seconds.
        a, b = self.sides()
        return a - b

    def squared_distance(self, lengthscale: Tensor) -> Tensor:
        if not self.nearby:
            return over_inputs(self.difference().square(), lengthscale**-2)
        a, b = ((x - self.a.detach().mean(0)) / lengthscale for x in (self.a, self.b))
        # a² − 2ab + b² as a single matrix product.
        left = torch.column_stack([-2 * a, a.square().sum(1), torch.ones_like(a[:, 0])])
        return left.to(self.dtype) @ torch.column_stack([b, torch.ones_like(b[:, 0]), b.square().sum(1)]).T.to(
            self.dtype
        )


def over_inputs(terms: Tensor, weights: Tensor) -> Tensor:
    """Σᵢ weightsᵢ · termsᵢ over the inputs, for one weight or one per input."""
    if len(terms) == 1:
        return terms[0] * weights
    return (weights.expand(len(terms)) @ terms.flatten(1)).view(terms.shape[1:])


class Kernel(ABC):
    """A frozen description of a covariance function. Combine kernels with `+` and `*`."""

    @abstractmethod
    def evaluate(self, values: Mapping[str, Tensor], pairs: Pairs) -> Tensor:
        """Internal: the covariance of `pairs` of points, as a tensor that gradients pass through."""

    @abstractmethod
    def leaves(self) -> Iterator["Leaf"]:
        """Internal: the kernels with one formula that this one is made of."""

    @abstractmethod
    def map_leaves(self, change: Callable[["Leaf"], "Leaf"]) -> "Kernel":
        """Internal: the same combination, of changed leaves."""

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The hyperparameters of all its parts."""
        return tuple(parameter for leaf in self.leaves() for parameter in leaf.own_parameters.values())

    def check_inputs(self, count: int) -> None:
        """Internal: refuses per-input settings that do not match x, which would otherwise broadcast."""
        for leaf in self.leaves():
            if leaf.inputs is not None and max(leaf.inputs) >= count:
                raise ValueError(f"The kernel asks for input {max(leaf.inputs)}, but x has {count} column(s).")
            used = count if leaf.inputs is None else len(leaf.inputs)
            if leaf.one_input and used > 1:
                raise ValueError(f"{type(leaf).__name__} takes one input, not {used}. Choose it with inputs=[0].")
            settings = {p.name: p.given for p in leaf.own_parameters.values() if p.role in PER_INPUT}
            for name, value in {**settings, "origin": getattr(leaf, "origin", None)}.items():
                if np.size(value) not in (1, used):  # type: ignore[arg-type]
                    raise ValueError(f"{name} has {np.size(value)} values for {used} input(s).")  # type: ignore[arg-type]

    def matrix(self, values: Values, a: FloatArray, b: FloatArray) -> FloatArray:
        """Internal: K(a, b) at these values of the hyperparameters."""
        return self.evaluate(CPU.tensors(values), Pairs(CPU.tensor(a), CPU.tensor(b))).numpy()

    def __call__(self, x: ArrayLike, other: ArrayLike | None = None) -> FloatArray:
        """The matrix K(x, other) at the given hyperparameters."""
        a = as_points(x)
        b = a if other is None else as_points(other, a.shape[1])
        self.check_inputs(a.shape[1])
        return self.matrix(given_values(self.parameters), a, b)

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(_labelled(self, other)) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(_labelled(*_one_amplitude(self, other))) if isinstance(other, Kernel) else NotImplemented


def hyperparameter(role: Role) -> Any:
    """Declares a field of a `Leaf` as a hyperparameter."""
    return field(default=None, metadata={"role": role})


@dataclass(frozen=True)
class Leaf(Kernel):
    """A kernel with one formula. `name` prefixes its parameters; `inputs` picks the columns of x that it sees."""

    _: KW_ONLY
    name: str | None = None
    inputs: Sequence[int] | None = None
    # These two are set when kernels are combined.
    label: str | None = field(default=None, repr=False)
    scale: Literal["own", "relative", "held"] = field(default="own", repr=False)

    one_input: ClassVar[bool] = False
    formula: ClassVar[Callable[..., Tensor]]

    def __post_init__(self) -> None:
        for name, role in self._roles().items():
            object.__setattr__(self, name, checked(getattr(self, name), name, role))
        if hasattr(self, "origin"):
            object.__setattr__(self, "origin", plain(self.origin, "origin"))
        if self.inputs is not None:
            columns = np.atleast_1d(self.inputs)
            if columns.dtype.kind not in "iu" or columns.min() < 0:
                raise ValueError(f"inputs must be column numbers of x, counted from 0; got {self.inputs!r}.")
            object.__setattr__(self, "inputs", tuple(columns.tolist()))

    def _roles(self) -> dict[str, Role]:
        return {entry.name: entry.metadata["role"] for entry in fields(self) if entry.metadata}

    def _declared(self) -> Iterator[tuple[str, Role, Any]]:
        return ((name, role, getattr(self, name)) for name, role in self._roles().items())

    @cached_property
    def own_parameters(self) -> dict[str, Parameter]:
        """This leaf's parameters, by the names that its formula uses."""
        prefix = f"{self.name or self.label}." if self.name or self.label else ""
        inputs = None if self.inputs is None else tuple(self.inputs)
        parameters = {}
        for name, role, setting in self._declared():
            if self.scale == "held" and role is Role.AMPLITUDE and setting is None:
                continue
            if self.scale == "held" and role in SCALES and not isinstance(setting, Fixed):
                setting = Fixed(1.0 if setting is None else getattr(setting, "median", setting))
            parameters[name] = Parameter(prefix + name, role, setting, inputs, self.scale != "own")
        return parameters

    def evaluate(self, values: Mapping[str, Tensor], pairs: Pairs) -> Tensor:
        if self.inputs is not None:
            pairs = replace(pairs, a=pairs.a[:, list(self.inputs)], b=pairs.b[:, list(self.inputs)])
        own = {name: values[parameter.name] for name, parameter in self.own_parameters.items()}
        amplitude = own.pop("amplitude", None)
        shape = self.formula(pairs, **own)
        return shape if amplitude is None else amplitude.square() * shape

    def leaves(self) -> Iterator["Leaf"]:
        yield self

    def map_leaves(self, change: Callable[["Leaf"], "Leaf"]) -> Kernel:
        return change(self)


@dataclass(frozen=True)
class Combination(Kernel):
    parts: tuple[Kernel, ...]

    def leaves(self) -> Iterator[Leaf]:
        return (leaf for part in self.parts for leaf in part.leaves())

    def map_leaves(self, change: Callable[[Leaf], Leaf]) -> Kernel:
        return replace(self, parts=tuple(part.map_leaves(change) for part in self.parts))


class Sum(Combination):
    """Independent effects that add up."""

    def evaluate(self, values: Mapping[str, Tensor], pairs: Pairs) -> Tensor:
        return torch.add(*(part.evaluate(values, pairs) for part in self.parts))


class Product(Combination):
    """Points are alike only where both factors say so."""

    def evaluate(self, values: Mapping[str, Tensor], pairs: Pairs) -> Tensor:
        return torch.mul(*(part.evaluate(values, pairs) for part in self.parts))


@dataclass(frozen=True)
class Mirror(Kernel):
    """A kernel for functions that are even: k(x, x′) + k(−x, x′), if k is stationary.

    Parameters
    ----------
    kernel
        Any kernel.
    origin
        The place of the mirror.
    inputs
        The columns of x that are reflected, all at once. Left out, that is every column.

    Examples
    --------
    >>> even = gpnb.GP(gpnb.Mirror(gpnb.RBF(1.0, 1.0), origin=5)).sample([4, 6], rng=0)
    >>> bool(np.isclose(even[0, 0], even[0, 1]))
    True
    """

    kernel: Kernel
    origin: Any = 0.0
    inputs: Sequence[int] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "origin", plain(self.origin, "origin"))
        if self.inputs is not None:
            object.__setattr__(self, "inputs", tuple(np.atleast_1d(self.inputs).tolist()))

    def _reflected(self, x: Tensor) -> Tensor:
        reflected = range(x.shape[1]) if self.inputs is None else self.inputs
        if max(reflected) >= x.shape[1] or np.size(self.origin) not in (1, len(reflected)):
            raise ValueError(f"The origin or the inputs of Mirror do not suit an x of {x.shape[1]} column(s).")
        columns = slice(None) if self.inputs is None else list(self.inputs)
        image = x.clone()
        image[:, columns] = 2 * x.new_tensor(self.origin) - x[:, columns]
        return image

    def evaluate(self, values: Mapping[str, Tensor], pairs: Pairs) -> Tensor:
        # All four terms: the two-term form is not a covariance unless the kernel is itself symmetric.
        lefts, rights = ((x, self._reflected(x)) for x in (pairs.a, pairs.b))
        terms = [self.kernel.evaluate(values, replace(pairs, a=a, b=b)) for a in lefts for b in rights]
        return torch.stack(terms).sum(0) / 2

    def leaves(self) -> Iterator[Leaf]:
        return self.kernel.leaves()

    def map_leaves(self, change: Callable[[Leaf], Leaf]) -> Kernel:
        return replace(self, kernel=self.kernel.map_leaves(change))


def _labelled(*parts: Kernel) -> tuple[Kernel, ...]:
    """Names each unnamed leaf after its class, numbered from the second on: matern, matern2."""
    taken = Counter(leaf.name for part in parts for leaf in part.leaves() if leaf.name)
    if repeated := [name for name, count in taken.items() if count > 1]:
        raise ValueError(f"Two parts of the kernel are named {repeated[0]!r}.")

    def label(leaf: Leaf) -> Leaf:
        if leaf.name:
            return leaf
        stem = type(leaf).__name__.lower()
        free = next(name for name in (stem, *(f"{stem}{i}" for i in range(2, len(taken) + 2))) if name not in taken)
        taken[free] += 1
        return replace(leaf, label=free)

    return tuple(part.map_leaves(label) for part in parts)


def _one_amplitude(left: Kernel, right: Kernel) -> tuple[Kernel, Kernel]:
    """Leaves the overall size to one factor, since the data only fix the product of two amplitudes."""

    def claim(factor: Kernel) -> bool:
        """Whether the factor's size was given, or (like a slope) cannot be left out."""
        return any(p.role in SCALES and (p.setting is not None or p.role is Role.SLOPE) for p in factor.parameters)

    def without_size(factor: Kernel) -> Kernel:
        # In a sum, the first term is held and the others are measured against it.
        first = next(leaf for leaf in factor.leaves() if leaf.scale == "own")
        return factor.map_leaves(
            lambda leaf: replace(leaf, scale="held" if leaf is first or leaf.scale == "held" else "relative")
        )

    return (without_size(left), right) if claim(right) > claim(left) else (left, without_size(right))
