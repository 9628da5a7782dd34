import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(example, id=f"{page.name}-{index}", marks=[pytest.mark.gpu] * ("gpu" in example))
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for index, example in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_runs(example):
    for package in {"dask", "torch"} & set(re.findall(r"(?:import|from) (\w+)", example)):
        pytest.importorskip(package)
    exec(example, {"__name__": "__main__"})
