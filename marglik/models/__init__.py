"""Model families: functions from data and settings to a PyMC model.

Data and prior settings are ``pm.Data``, so ``pm.set_data`` changes them without a new model.
Conjugate families carry closed forms, which ``method="exact"``, ``"loo"`` and ``"mdl"`` use.
"""

from marglik.frontend.closed_form import attach_closed_form
from marglik.models.autoencoder import autoencoder, autoencoder_decode
from marglik.models.beta_bernoulli import beta_bernoulli
from marglik.models.dirichlet_categorical import dirichlet_categorical
from marglik.models.formulas.model import formula
from marglik.models.formulas.prediction import formula_predict
from marglik.models.gamma_poisson import gamma_poisson
from marglik.models.linear_gaussian import linear_gaussian
from marglik.models.local_level import local_level
from marglik.models.mixed import mixed
from marglik.models.mlp import mlp, mlp_predict
from marglik.models.noisy_line import noisy_line
from marglik.models.polynomial import polynomial, polynomial_curve

__all__ = [
    "attach_closed_form",
    "autoencoder",
    "autoencoder_decode",
    "beta_bernoulli",
    "dirichlet_categorical",
    "formula",
    "formula_predict",
    "gamma_poisson",
    "linear_gaussian",
    "local_level",
    "mixed",
    "mlp",
    "mlp_predict",
    "noisy_line",
    "polynomial",
    "polynomial_curve",
]
