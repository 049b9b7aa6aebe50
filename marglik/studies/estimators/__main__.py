"""``python -m marglik.studies.estimators``."""

from marglik.studies.estimators import STUDY

if __name__ == "__main__":
    STUDY.main()
