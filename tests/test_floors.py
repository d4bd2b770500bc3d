"""`make test-floors` installs the very versions that pyproject.toml allows as the oldest."""

import re
import tomllib

from packaging.requirements import Requirement
from packaging.version import Version
from support import ROOT


def test_each_lower_bound_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    text = (ROOT / "constraints-floors.txt").read_text().lower()
    pinned = dict(re.findall(r"^([\w-]+)==(.*)", text, re.MULTILINE))
    for line in project["dependencies"] + project["optional-dependencies"]["cluster"]:
        needed = Requirement(line)
        if needed.name == "torch" or "python_version >=" in line:
            continue
        (floor,) = (each.version for each in needed.specifier if each.operator == ">=")
        assert Version(pinned[needed.name]) == Version(floor), needed.name
