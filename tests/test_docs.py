import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "docs/convolution.md",
    "docs/models.md",
    "docs/operators.md",
    "docs/quantization.md",
    pytest.param("docs/gpu.md", marks=pytest.mark.gpu),
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})
