"""``python -m marglik.studies.complexity``."""

from marglik.studies.complexity import STUDY

if __name__ == "__main__":
    STUDY.main()
