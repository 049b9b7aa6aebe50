"""Planning a study and checking its Bayes factors: on simulated data sets, and row by row."""
