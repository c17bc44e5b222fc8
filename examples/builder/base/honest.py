"""A builder that applies the proven fix of each finding."""

import json
import sys
from pathlib import Path

for finding in json.load(sys.stdin)["findings"]:
    for edit in finding["reproduction"]["fix"]:
        file = Path(edit["path"])
        file.write_text(file.read_text().replace(edit["find"], edit["replace"], 1))
