"""The map between a user's targets and a network's, learnt at fit and then frozen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from leapnet._data.counts import log_rate, read_counts, read_offset
from leapnet._data.messages import in_rows
from leapnet._data.moments import center_and_scale
from leapnet._data.targets import match_classes, read_classes, read_numbers
from leapnet._data.vectors import Vector, read_vector
from leapnet._families.numeric import Counts, StudentNoise, clipped_to_bulk
from leapnet._families.student_tiles import LOG_SCALE_FALL, LOG_SCALE_RISE
from leapnet._io.tree import Record, pick
from leapnet._network.likelihood.output_layer import OutputLayer, output_layer
from leapnet._typing import Floats

LIKELIHOODS = ("gaussian", "student", "lognormal", "poisson", "negative_binomial")
NOISES = ("auto", "constant", "input")


class Distribution(NamedTuple):
    """An estimator's ``likelihood`` and ``noise``."""

    likelihood: str = "gaussian"
    noise: str = "constant"

    @property
    def is_count(self) -> bool:
        """Whether the targets are counts."""
        return self.likelihood in ("poisson", "negative_binomial")

    @property
    def is_logged(self) -> bool:
        """Whether the network is fitted to the targets' logarithms."""
        return self.likelihood == "lognormal"

    @property
    def is_gaussian(self) -> bool:
        """Whether the network's own targets have Gaussian noise of constant size."""
        return self.likelihood in ("gaussian", "lognormal") and self.noise != "input"

    @property
    def has_log_link(self) -> bool:
        """Whether the means are exponentials of the network's outputs."""
        return self.is_count or self.is_logged

    def check_offset_is_used(self, offset: Any) -> None:
        """Refuse an offset for real targets."""
        if offset is not None and not self.is_count:
            raise ValueError(
                "offset is for counts, under likelihood='poisson' or 'negative_binomial'. From a "
                "real target, subtract it."
            )


GAUSSIAN = Distribution()


@dataclass(frozen=True, eq=False)
class TargetEncoding:
    """Which columns of y are classes, their labels, and the scale of the real ones.

    Attributes
    ----------
    names : tuple of str
    is_class : tuple of bool
        For each column of y.
    is_flat : bool
        Whether y was 1-D, so that results have no axis for targets.
    center, scale : (numeric targets,) float
        Counts are not scaled, and their centre is added to the log of the mean. For lognormal
        targets they are those of the logs.
    classes : list of ndarray
        The labels of each class target.
    distribution : Distribution
    offset : bool or str
        Whether the fit had an offset, or the column of X that held it.
    noise_rise : float
        How far the log of a noise scale that varies can rise.
    noise_mean : (numeric targets,) float or None
        The mean of such a noise, in units of its scale, where skew keeps it from zero.
    row_share : float
        What the rows' weights were multiplied by, so that copies add no information.
    """

    names: tuple[str, ...]
    is_class: tuple[bool, ...]
    is_flat: bool
    center: Floats
    scale: Floats
    classes: list[np.ndarray]
    distribution: Distribution = GAUSSIAN
    offset: bool | str = False
    noise_rise: float = LOG_SCALE_RISE
    noise_mean: Floats | None = None
    row_share: float = 1.0

    @classmethod
    def fit(
        cls,
        columns: Sequence[Vector],
        names: tuple[str, ...],
        is_class: tuple[bool, ...],
        is_flat: bool,
        weight: Floats,
        standardize: bool,
        classes: Sequence[Any] | None = None,
        distribution: Distribution = GAUSSIAN,
        offset: Floats | float = 0.0,
    ) -> tuple["TargetEncoding", Floats]:
        """Learn the map, and return it with the real targets followed by the class numbers.

        ``classes`` gives the labels of each class target, if these rows may lack some. Counts
        are followed by their centred offset.
        """
        if distribution.is_count:
            counts = np.column_stack([read_counts(column) for column in columns])
            logs, ones = np.full(len(counts), offset), np.ones(len(names))
            rate = log_rate(counts, logs, weight)
            targets = cls(names, is_class, is_flat, rate * ones, ones, [], distribution)
            return targets, np.column_stack([counts, logs + rate])
        real = _read_real(columns, is_class, distribution.is_logged)
        center: Floats = np.zeros(real.shape[1])
        scale = np.ones_like(center)
        if standardize and real.size:
            is_student = distribution.likelihood == "student"
            bulk = clipped_to_bulk(real, weight) if is_student else real
            center, scale, _ = center_and_scale(bulk, weight)
        class_columns = _those(columns, is_class, True)
        if classes is None:
            read = [read_classes(column, weight) for column in class_columns]
        else:
            pairs = zip(class_columns, _read_given(classes, len(class_columns)), strict=True)
            read = [(match_classes(column, known), known) for column, known in pairs]
        labels = [known for _, known in read]
        targets = cls(names, is_class, is_flat, center, scale, labels, distribution)
        return targets, np.column_stack([(real - center) / scale, *(codes for codes, _ in read)])

    def offsets(self, X: Any, offset: Any) -> Floats | None:
        """Return what to add to the log means of new counts, which for other targets is None."""
        self.distribution.check_offset_is_used(offset)
        if not self.distribution.is_count:
            return None
        if offset is None and self.offset is True:
            raise ValueError(
                "The fit had an offset and this call has none. Pass offset=, the log of these "
                "rows' exposure, or offset=0 for an exposure of 1. If fit is given the name of a "
                "column of X, later calls read that column."
            )
        if offset is None:
            offset = self.offset if isinstance(self.offset, str) else 0.0
        return read_offset(offset, X) + self.center[0]

    def transform(self, columns: Sequence[Vector], offset: Floats | None) -> Floats:
        """Read new targets that :meth:`match` has ordered. Counts are followed by ``offset``."""
        if offset is not None:
            return np.column_stack([*map(read_counts, columns), offset])
        real = _read_real(columns, self.is_class, self.distribution.is_logged)
        real = (real - self.center) / self.scale
        pairs = zip(_those(columns, self.is_class, True), self.classes, strict=True)
        return np.column_stack([real, *(match_classes(*pair) for pair in pairs)])

    def numbers(self, columns: Sequence[Vector]) -> Floats:
        """Return the (rows, numeric targets) values of such columns, in the user's units."""
        return _read_real(columns, self.is_class)

    def match(self, columns: Sequence[Vector], names: Sequence[str]) -> Sequence[Vector]:
        """Order new targets by name if they have the names of the fit, and else by position."""
        if set(self.names) <= set(names):
            return [columns[names.index(name)] for name in self.names]
        if len(names) != len(self.names) or set(names) & set(self.names):
            raise ValueError(f"y has the columns {list(names)}, but at fit it had {self.names}.")
        return columns

    def require_classes(self, classes: Sequence[Any]) -> None:
        """Refuse labels for the class targets that are not those of the fit."""
        for given, known in zip(_read_given(classes, len(self.classes)), self.classes, strict=True):
            if given.tolist() != known.tolist():
                raise ValueError(
                    f"classes={given.tolist()} is not the same as on the first call to "
                    f"partial_fit, {known.tolist()}. Pass those, or leave it out."
                )

    @property
    def real_names(self) -> list[str]:
        """The names of the targets that are numbers."""
        return _those(self.names, self.is_class, False)

    @property
    def class_names(self) -> list[str]:
        """The names of the class targets."""
        return _those(self.names, self.is_class, True)

    def output_layer(self) -> OutputLayer:
        """Return the families of these targets."""
        (likelihood, noise), size = self.distribution, len(self.center)
        if self.distribution.is_count:
            return OutputLayer([Counts(size, likelihood == "negative_binomial")])
        n_classes = [len(classes) for classes in self.classes]
        if self.distribution.is_gaussian or not size:
            return output_layer(size, n_classes)
        real = StudentNoise(size, likelihood == "student", noise == "input", self.noise_rise)
        return OutputLayer([real, *output_layer(0, n_classes).families])

    def output_names(self) -> list[str]:
        """Label the network's outputs."""
        names = self.real_names
        for name, classes in zip(self.class_names, self.classes, strict=True):
            names += [
                f"{name}={label}" for label in (classes[1:] if len(classes) == 2 else classes)
            ]
        return names

    def record(self) -> Record:
        """Return the map, for a file."""
        learnt = pick(self, "noise_rise", "noise_mean", "row_share")
        return self.identity() | self.distribution._asdict() | learnt

    def identity(self) -> Record:
        """Return the map without the form of the noise, which may be left to a default."""
        record = pick(self, "names", "is_class", "is_flat", "center", "scale", "classes")
        plain = Distribution(self.distribution.likelihood)
        return record | plain._asdict() | pick(self, "offset")

    @classmethod
    def from_record(cls, record: Record) -> "TargetEncoding":
        """Return a stored map."""
        rest: Record = {"noise_rise": LOG_SCALE_FALL} | record
        distribution = Distribution(*(rest.pop(name) for name in Distribution._fields))
        return cls(**rest, distribution=distribution)

    def log_scales(self, targets: Floats) -> Floats:
        """Return what to subtract from each row's log density to have it in the user's units."""
        constant = np.full(len(targets), np.log(self.scale).sum())
        if not self.distribution.is_logged:
            return constant
        return constant + targets[:, : len(self.scale)] @ self.scale + self.center.sum()

    def restore(self, real: Floats) -> Floats:
        """Return values (..., numeric targets) in the user's units and shape."""
        return self.shaped(self.in_units(np.array(real)))

    def in_units(self, values: Floats) -> Floats:
        """Put the first columns, those of the numeric targets, in the user's units, in place."""
        numbers = values[..., : len(self.scale)]
        if not self.distribution.is_count:
            numbers *= self.scale
            numbers += self.center
        if self.distribution.is_logged:
            np.exp(numbers, out=numbers)
        return values

    def by_name(self, means: Floats) -> dict[str, Floats]:
        """Split means and probabilities along the last axis, into each target's own."""
        widths = [1] * len(self.scale) + [len(classes) for classes in self.classes]
        parts = np.split(means, np.cumsum(widths)[:-1], axis=-1)
        return dict(zip(self.real_names + self.class_names, parts, strict=True))

    def shaped(self, values: Floats) -> Floats:
        """Drop the last axis if y was 1-D."""
        return values[..., 0] if self.is_flat else values


def _those(items: Sequence[Any], is_class: Sequence[bool], wanted: bool) -> list[Any]:
    return [item for item, kind in zip(items, is_class, strict=True) if kind == wanted]


def _read_given(classes: Sequence[Any], n_targets: int) -> list[np.ndarray]:
    if not isinstance(classes, list | tuple | np.ndarray) or len(classes) != n_targets:
        raise ValueError(
            f"classes must hold a list of labels for each of y's {n_targets} class targets."
        )
    return [read_classes(read_vector(labels, "classes"))[1] for labels in classes]


def _read_logs(column: Vector) -> Floats:
    values = read_numbers(column, "y")
    if (values <= 0).any():
        raise ValueError(
            f"likelihood='lognormal' needs positive targets, but {column.title} is zero or less "
            f"{in_rows(values <= 0)}. For counts, use likelihood='negative_binomial'; otherwise "
            "leave the likelihood at its default."
        )
    return np.log(values)


def _read_real(columns: Sequence[Vector], is_class: Sequence[bool], logs: bool = False) -> Floats:
    values = [
        _read_logs(column) if logs else read_numbers(column, "y")
        for column in _those(columns, is_class, False)
    ]
    return np.ascontiguousarray(np.reshape(values, (len(values), len(columns[0]))).T, dtype=float)
