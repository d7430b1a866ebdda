"""The README's deploy/serve-demo."""

import re
import subprocess

from engine_support import SOURCE


def test_the_demo_answers_a_prompt_from_a_cache_that_has_moved(installed):
    shown = subprocess.check_output([SOURCE / "deploy/serve-demo"], text=True)
    assert re.search(r"^Answer: '.+'\nnpulink moved [1-9][\d,]* bytes\.$", shown, re.MULTILINE)
