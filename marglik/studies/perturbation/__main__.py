"""``python -m marglik.studies.perturbation``."""

from marglik.studies.perturbation import STUDY

if __name__ == "__main__":
    STUDY.main()
