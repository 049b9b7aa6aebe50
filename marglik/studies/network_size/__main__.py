"""``python -m marglik.studies.network_size``."""

from marglik.studies.network_size import STUDY

if __name__ == "__main__":
    STUDY.main()
