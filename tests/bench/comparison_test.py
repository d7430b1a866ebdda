"""That the comparison with the rivals runs and reports. No test judges a time."""

import shutil
import subprocess
import sys

import comparison_cases
import comparison_page
from npulink_testing import BUILD, SOURCE


def test_a_quick_run_rewrites_the_tables_and_the_chart_and_nothing_else(tmp_path):
    page = tmp_path / "performance.md"
    shutil.copy(SOURCE / "docs/performance.md", page)
    before = page.read_text()
    report = subprocess.check_output([sys.executable, SOURCE / "tests/bench/comparison.py",
                                      "--quick", "--all", "--build", BUILD, "--docs", tmp_path],
                                     text=True)
    after = page.read_text()
    assert after != before
    assert after.split(comparison_page.BEGIN)[0] == before.split(comparison_page.BEGIN)[0]
    assert after.split(comparison_page.END)[1] == before.split(comparison_page.END)[1]
    assert "| One node, `malloc` memory |" in after and "| 16 pairs together" in report
    assert "UCX" in (tmp_path / "performance.svg").read_text()


def test_ratios_pair_the_turns_of_the_best_rival_and_a_noisy_run_is_refused():
    runs = [{"npulink pull": [2.0, 8, 6], "ucx pull": [1.0, 1, 1], "nixl push": [1.0, 2, 2]}]
    assert comparison_cases.best(runs, ("ucx", "nixl")) == "nixl push"
    assert comparison_cases.ratios(runs, "nixl push") == [2.5, 3, 3.5]
    assert comparison_cases.is_steady({"ucx pull": [9, 10, 10, 11, 20]})
    assert not comparison_cases.is_steady({"ucx pull": [7, 8, 10, 11, 12]})


def test_a_miss_is_called_one():
    assert comparison_page.judged(2, least=2) == "2.00 (≥ 2)"
    assert comparison_page.judged(1.99, least=2) == "**1.99 (misses ≥ 2)**"
    assert comparison_page.judged(4.2, most=4) == "**4.20 (misses ≤ 4)**"
