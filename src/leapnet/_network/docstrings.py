"""The part of the docstrings that the three network estimators share."""

from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

_SHARED = """n_hidden : "auto", int or tuple of int
        The tanh units in each hidden layer. 0 or ``()`` gives a linear model. "auto" has a direct
        linear path from inputs to outputs. Beside it "mcmc" has one layer of 16 to 48 units; from
        600 rows (and 20 for each input), five layers of 24; and from 5,000 rows, four of 32. The
        other methods have 16 units, and no direct path under a preset or your own input prior.
    prior : {"auto", "neal", "rasmussen", "lyngby"} or NetworkPrior
        "auto" learns each input's relevance. In a linear model it is weak, and shrinks only if
        there are under 1.25 rows for each input.
    method : {"mcmc", "smc", "laplace", "variational", "map", "ml"}
        "smc" is sequential Monte Carlo, which has ``partial_fit``. "laplace" is MacKay's evidence
        framework.
    standardize : bool
        Whether the network and its prior see inputs and real targets with mean 0 and sd 1.
        Results are in the user's units either way.
    weight_decay : "auto", float or sequence of float
        For "map": the cost is half the squared error, plus the classes' log loss, plus this
        times half the sum of the squared weights. Biases are free. From a sequence, or the
        decades from 1e-4 to 100 for "auto", one is chosen by ``selection``. For a linear model,
        "auto" is the weak default prior instead, unless ``selection`` is given.
    selection : {"auto", "gpe", "fpe"}, int or float
        How a decay and a pruned size are chosen: by five interleaved folds ("auto"), by Moody's
        or Akaike's estimate, by that many contiguous blocks, or by one last block with that share
        of the rows.
    pruning : {"auto", "obd", "obs"} or None
        For "map" and "ml". "auto" is "obd" under ``prior="lyngby"``, and otherwise None.
    optimizer : str
        "gradient-descent", "pseudo-gauss-newton", "gauss-newton", "levenberg-marquardt", "lbfgs",
        or "auto" to choose by the number of weights.
    n_restarts : "auto" or int
        Further random starts for the methods that optimise; the best is kept. "laplace" and
        "variational" also start from the linear model.
    max_iter : "auto" or int
        The limit on an optimiser's iterations, or on the rounds of the evidence framework.
    covariance : {"auto", "full", "diagonal"}
        Of the variational Gaussian. "auto" is full up to 600 weights.
    sampler : "auto" or a sampler from :mod:`leapnet.samplers`
    n_chains, thin : int
    n_draws : int or "auto", optional
        The draws kept in each chain, one from every ``thin`` sweeps. The default is "auto" with
        ``n_hidden="auto"``, and otherwise 1,000. "auto" stops when the Monte Carlo error of
        predictions is 5% of their predictive sd or has stopped falling, or, with
        ``n_hidden="auto"``, at a cost that follows the rows; that fit then keeps at most 75 evenly
        spaced draws of each chain. "smc" has ``n_chains`` independent populations of ``n_draws``
        particles, and the other methods make ``n_chains`` by ``n_draws`` independent draws; to them
        "auto" is 1,000, or as many particles as ``max_time`` affords.
    n_warmup : "auto" or int
        "auto" is shorter with ``n_draws="auto"``, and is the only setting that ``max_time`` cuts.
    max_time : float, optional
        Seconds for one call of ``fit`` or ``extend``. Under "mcmc" it always ends with a model that
        predicts. A warm-up that would not fit is compressed into half the time, so the draws then
        depend on the machine's speed. With ``checkpoint`` it is never compressed.
    target_ess : float, optional
        Stop the chains at this effective sample size.
    warm_start : bool
        For "mcmc": start from the last fit's chains and tuning, with a warm-up that is shorter the
        fewer rows have changed. Other columns or options, or mostly other rows, get a cold start
        and a ``ResumeWarning``.
    n_jobs : int, optional
        joblib workers for the chains of "mcmc". Nothing else uses them.
    dtype : {"float64", "float32"}
        The precision of the sampler's gradients.
    checkpoint : path, optional
        For "mcmc": a folder in which a run is kept, and from which it resumes.
    n_threads : int, optional
        By default, all usable cores.
    random_state : int, Generator or RandomState, optional
    progress : "auto" or bool
    missing : {"error", "impute"}
    unseen : {"error", "average"}
        What to do about missing inputs, and about levels of a category unseen at fit.
    trust : str or list of str, optional
        Columns, or arguments such as ``"y"``, that are meant as they are, although they look like
        a mistake that is otherwise refused. The refusal says what to name.

    Attributes
    ----------
    posterior_ : Posterior
        Draws by name: each block of weights and of precisions, "noise_sd" and "relevance".
        "map" and "ml" have none; their intervals and ``predict_draws`` are Wald's.
    convergence_ : Convergence
        For "mcmc": the verdict, from the log-likelihood and predictions at training rows.
    input_names_ : ndarray of str
        The inputs after categories have been encoded.
    coef_, coef_se_, intercept_ : ndarray
        For a linear model, in the user's units and scikit-learn's shapes. A level's coefficient is
        its difference from the first level. Two classes give log odds, and counts log means.
        They are refused if ``missing="impute"`` filled any gaps, which biases them.
    relevance_ : (inputs,) ndarray
        The root mean square of the weights that leave each input, per standard deviation of it.
        It measures weights, not importance. The levels of a category share one value.
    weights_ : dict of ndarray
        For methods other than "mcmc" and "smc": the mode or mean of each block of weights.
    log_evidence_, elbo_ : float
        The log marginal likelihood by "laplace" or "smc", and its lower bound by "variational".
    log_evidence_se_ : float
        For "smc": the standard error of ``log_evidence_``, from the spread of the populations.
    effective_parameters_ : float
        For "laplace", "map" and "ml".
    weight_decay_ : float
    decay_path_, pruning_path_ : dict
        The candidates that were scored, where there was a choice.
    loss_curve_ : ndarray
        The cost at each iteration of the last optimisation, on the network's scale.
    n_iter_ : int
        Its iterations, the evidence framework's rounds, the moves of the particles, or each
        chain's sweeps after warm-up."""


def with_shared_manual(cls: _Class) -> _Class:
    """Put the shared parameters and attributes in place of ``{shared}`` in a class's docstring."""
    if cls.__doc__:
        # From Python 3.13 on, docstrings lose their indentation when compiled.
        shared = _SHARED if "    {shared}" in cls.__doc__ else _SHARED.replace("\n    ", "\n")
        cls.__doc__ = cls.__doc__.replace("{shared}", shared)
    return cls
