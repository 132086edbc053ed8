"""Reading code read_code_blocks from the manual."""

import re

from tests.support.paths import REPOSITORY_ROOT


def read_code_blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```$", (REPOSITORY_ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
