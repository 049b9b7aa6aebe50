"""Print pip constraints that hold each requirement in pyproject.toml at its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in group:
        if bounded := re.fullmatch(r"([\w-]+)>=([\d.]+)[^;]*(;.*)?", requirement):
            name, version, marker = bounded.groups(default="")
            print(f"{name}=={version}{marker}")
