"""Real changes to the sources, to try the gate on."""

from typing import NamedTuple

from bench.cases import GRADIENTS, INSTRUCTIONS


class Change(NamedTuple):
    """A replacement in one file of the package, and the measure that it should fail, if any."""

    file: str
    old: str
    new: str
    fails: str | None

    def apply(self, folder):
        path = folder / "src" / "leapnet" / self.file
        if (text := path.read_text()).count(self.old) != 1:
            raise SystemExit(f"{self.file} has changed. Bring {__name__} up to date.")
        path.write_text(text.replace(self.old, self.new))


_PASS = "            pass_over_tiles(self, first, {}, at, <double*>private, sums)\n"
_TEST = "cdef bint accepted = self.accepts(-error)"
_GENERATOR = "np.random.PCG64(seed)"

CHANGES = {
    # The float64 kernel of the smooth baseline does 15% of its rows twice.
    "kernel": Change(
        "_survival/likelihood/hazard_kernel.pyx",
        _PASS.format("stop"),
        _PASS.format("first + (stop - first) * 15 // 100") + _PASS.format("stop"),
        INSTRUCTIONS,
    ),
    # Split HMC drops some moves. That keeps the posterior, and loses about a third of its ESS.
    "sampler": Change(
        "_mcmc/split.pyx", _TEST, f"{_TEST} and uniform(&self.chain.rng) > 0.27", GRADIENTS
    ),
    # Every chain gets other random numbers.
    "draws": Change("_mcmc/sweep.py", _GENERATOR, f"{_GENERATOR}.jumped()", None),
    "nothing": Change("_mcmc/sweep.py", _GENERATOR, _GENERATOR, None),
}
