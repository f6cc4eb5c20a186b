# Robbins-Monro search for the step that gives a target acceptance rate. The gain falls only when
# the error changes sign (Kesten's rule), so a step that is wrong by orders of magnitude is found
# as quickly as a near one.

from libc.math cimport exp, log, pow

cdef struct StepTuner:
    double step
    double n_reversals
    double last_error
    double log_sum  # of the steps being averaged
    double n_averaged


cdef inline void restart_tuner(StepTuner* tuner, double step) noexcept nogil:
    tuner[0] = StepTuner(min(max(step, 1e-100), 1e100), 0, 0, 0, 0)


cdef inline void tune_step(StepTuner* tuner, double error, double progress) noexcept nogil:
    """Learn from acceptance minus its target; `progress` is the share of warm-up now done."""
    if error * tuner.last_error < 0:
        tuner.n_reversals += 1
    tuner.last_error = error
    tuner.step *= exp(error * pow(1 + tuner.n_reversals, -0.7))
    tuner.step = min(max(tuner.step, 1e-100), 1e100)
    if progress > 0.75:
        tuner.log_sum += log(tuner.step)
        tuner.n_averaged += 1
    if progress >= 1:
        tuner.step = exp(tuner.log_sum / tuner.n_averaged)
