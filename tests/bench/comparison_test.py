"""That the comparison with UCX runs and reports. No test judges a time."""

import shutil
import subprocess
import sys

import comparison_page
from npulink_testing import BUILD, SOURCE


def test_a_quick_run_rewrites_the_tables_and_the_chart_and_nothing_else(tmp_path):
    page = tmp_path / "performance.md"
    shutil.copy(SOURCE / "docs/performance.md", page)
    before = page.read_text()
    subprocess.run([sys.executable, SOURCE / "tests/bench/comparison.py", "--quick", "--build",
                    BUILD, "--docs", tmp_path], check=True)
    after = page.read_text()
    assert after != before
    assert after.split(comparison_page.BEGIN)[0] == before.split(comparison_page.BEGIN)[0]
    assert after.split(comparison_page.END)[1] == before.split(comparison_page.END)[1]
    assert "| shm, `r1`, `malloc`, push |" in after and "| 16 pairs together" in after
    assert "best UCX" in (tmp_path / "performance.svg").read_text()


def test_a_miss_is_called_one():
    assert comparison_page.judged(2, least=2) == "2.00 (≥ 2)"
    assert comparison_page.judged(1.99, least=2) == "**1.99 (misses ≥ 2)**"
    assert comparison_page.judged(4.2, most=4) == "**4.20 (misses ≤ 4)**"
