"""``python -m marglik.studies.generalization``."""

from marglik.studies.generalization import STUDY

if __name__ == "__main__":
    STUDY.main()
