"""Numerical machinery that estimators share: mode search, proposals, moves and their checks."""
