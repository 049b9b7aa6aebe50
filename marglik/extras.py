"""The packages that only some features need, and the extra of marglik that installs each."""

from importlib.util import find_spec

from marglik.errors import EvidenceError

# Each module's package is named as its makers name it, and is followed by its extra.
_PACKAGES = {
    "bambi": ("Bambi", "bambi"),
    "blackjax": ("BlackJAX", "nested"),
    "mlxtend": ("mlxtend", "mnist"),
    "openpyxl": ("openpyxl", "xlsx"),
    "sklearn": ("scikit-learn", "studies"),
}


def require(module: str, feature: str, otherwise: str = "") -> None:
    """Refuse the `feature` unless the module is installed. `otherwise` is a second way out."""
    if find_spec(module) is None:
        package, extra = _PACKAGES[module]
        second = f", or {otherwise}" if otherwise else ""
        raise EvidenceError(
            f"{feature} needs {package}, which is not installed; run "
            f"`pip install 'marglik[{extra}]'`{second}."
        )
