"""Formulas: from text in a closed grammar, through terms, to the columns that a model sees."""

from leapnet._data.formula.design import Design
from leapnet._data.formula.layout import Rows
from leapnet._data.formula.syntax import parse

__all__ = ["Design", "Rows", "parse"]
