"""The terms of formulas, one module each. Importing a module makes its term known."""

from leapnet._additive.terms.base import TERMS, Term, Training
from leapnet._additive.terms.groups import Groups
from leapnet._additive.terms.joint import JointSmooth
from leapnet._additive.terms.network import Network
from leapnet._additive.terms.offset import Offset
from leapnet._additive.terms.smooth import Smooth
from leapnet._additive.terms.strata import Strata
from leapnet._additive.terms.varying import Varying

__all__ = [
    "TERMS",
    "Groups",
    "JointSmooth",
    "Network",
    "Offset",
    "Smooth",
    "Strata",
    "Term",
    "Training",
    "Varying",
]
