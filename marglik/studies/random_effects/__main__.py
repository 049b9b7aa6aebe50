"""``python -m marglik.studies.random_effects``."""

from marglik.studies.random_effects import STUDY

if __name__ == "__main__":
    STUDY.main()
