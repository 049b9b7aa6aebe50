"""``python -m marglik.studies.kde``."""

from marglik.studies.kde import STUDY

if __name__ == "__main__":
    STUDY.main()
