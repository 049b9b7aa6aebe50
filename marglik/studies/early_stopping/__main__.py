"""``python -m marglik.studies.early_stopping``."""

from marglik.studies.early_stopping import STUDY

if __name__ == "__main__":
    STUDY.main()
