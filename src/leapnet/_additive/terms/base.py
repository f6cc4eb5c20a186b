"""What every term beyond the linear ones does, and what it may learn from."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

from leapnet._additive.formula.expansion import Call
from leapnet._additive.formula.syntax import Formula
from leapnet._additive.formula.variables import Source, Values
from leapnet._io.tree import Record
from leapnet._typing import Floats
from leapnet.priors import Gamma, HalfT

# By their name in formulas.
TERMS: dict[str, type["Term"]] = {}


@dataclass(frozen=True, eq=False)
class Training:
    """The training rows, as terms see them.

    Attributes
    ----------
    formula : Formula
    source : Source
        The table's own columns.
    values : Values
        The variables, in their own units.
    share : (rows,) float
        Each row's say in what is learnt. They add up to one, and some may be zero.
    size : float
        The number of independent rows.
    marker : (rows,) float
        Its mean orders levels of equal shares, so that neither names nor the rows' order matter.
    trust : collection of str
        The columns that are meant as they are.
    n_events : float
        What the outcome tells, as a number of events. More of them resolve finer curves.
    """

    formula: Formula
    source: Source
    values: Values
    share: Floats
    size: float
    marker: Floats
    trust: Collection[str]
    n_events: float = 0.0


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """A part of a formula, with all that it learnt from the training rows.

    A subclass names its function in formulas with ``kind=``. Unless it says otherwise, it adds
    columns to the inputs, and their weights share a precision. Such columns have mean zero, and
    with independent standard normal weights the term has a mean square of one.

    Attributes
    ----------
    label : str
        The name in reports.
    variables : tuple of str
        The table's columns that it reads.
    slot : str
        The part of :class:`Rows` that it writes.
    need : str
        What the data lack if :meth:`learn` returns None.
    """

    label: str
    variables: tuple[str, ...]

    kind: ClassVar[str]
    slot: ClassVar[str] = "inputs"
    need: ClassVar[str] = "an input that varies"

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind, TERMS[kind] = kind, cls

    @classmethod
    @abstractmethod
    def learn(cls, call: Call, data: Training) -> Self | Sequence[Self] | None:
        """Return the term or terms for these rows, or None if they leave nothing to describe."""

    @abstractmethod
    def evaluate(self, values: Values) -> Any:
        """Return what some rows get in the term's slot."""

    @property
    def size(self) -> int:
        """The number of its columns, or of its groups."""
        return 0

    @property
    def name(self) -> str:
        """The name of its weights, by which users give it a prior."""
        return self.label

    @property
    def aliases(self) -> tuple[str, ...]:
        """Other such names, which it may share with the terms that were written as one with it."""
        return ()

    @property
    def prior(self) -> Gamma | HalfT | None:
        """The default prior of its precision, if it has weights.

        Shapes near zero are nearly flat in the term's log size, so that the data can switch it off.
        """
        return None

    def mean_columns(self, values: Values, share: Floats, column: str, grid: Floats) -> Floats:
        """Return the mean columns over some rows, with one variable at each row of ``grid``."""
        return values.averaged(self.evaluate, share, column, grid)

    def record(self) -> Record:
        """Return plain values and arrays, for a file."""
        return {"kind": self.kind} | asdict(self)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Return the term with these fields."""
        return cls(**record)
