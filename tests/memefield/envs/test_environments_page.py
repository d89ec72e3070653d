import re
from pathlib import Path

PAGE_PATH = Path(__file__).parents[3] / "docs" / "environments.md"


def test_documented_examples_run(capsys):
    blocks = re.findall(r"```python\n(.*?)```", PAGE_PATH.read_text(), re.DOTALL)
    for block in blocks:
        if "stable_baselines3" not in block:
            exec(block, {})
    minefield, attack, vector = capsys.readouterr().out.splitlines()
    assert minefield.count("navigator-") == 3
    assert attack in ("goal 1.0", "caught -1.0", "forbidden -1.0", "timeout -1.0")
    assert vector == "(256, 8)"
