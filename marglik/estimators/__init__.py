"""One method a file: ``estimators/NAME.py`` defines ``NAME(target, *, ...) -> Estimate``.

`marglik.estimate` passes ``rng`` (a NumPy Generator), ``budget`` and ``idata`` to an estimator
that names them; its other keywords are the method's options. A module whose result does not
depend on the prior's normalising constant sets ``NEEDS_PRIOR_MASS = False``, which spares it
the prior audit. One that defines ``refuse_at_once(target, options)`` has it called before that.
One that never masks or scores single rows sets ``SUMS_STATES = True``, and is then given the target
in which discrete variables are summed out by groups or along chains.
Modules whose names start with ``_`` hold what several methods share.
"""
