"""``python -m marglik.studies.regularization``."""

from marglik.studies.regularization import STUDY

if __name__ == "__main__":
    STUDY.main()
