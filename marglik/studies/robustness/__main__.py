"""``python -m marglik.studies.robustness``."""

from marglik.studies.robustness import STUDY

if __name__ == "__main__":
    STUDY.main()
