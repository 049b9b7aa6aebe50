"""The log evidence along a setting of the model, from its slope (Gelman and Meng 1998).

By Fisher's identity, the slope of the log evidence is the posterior mean of the slope of the log
joint density. So the curve needs chains only at the posterior, and none on the long way from the
prior that makes a single evidence hard.

Two walks cross the setting's range, one upwards and one downwards (`walks.py`). At each node their
chains (`walkers.py`) measure the slope (`slopes.py`). A spline through the slopes is integrated
(`curve.py`), and more nodes or draws are added where its error arises (`planning.py`).
"""
