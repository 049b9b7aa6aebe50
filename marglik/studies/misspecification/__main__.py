"""``python -m marglik.studies.misspecification``."""

from marglik.studies.misspecification import STUDY

if __name__ == "__main__":
    STUDY.main()
