"""How often each rule has fired: for `--rule-stats`, and to find the rules that no test reaches."""

import atexit
import os
from collections import Counter

from terrazzo.rewrite.rules import DEFINED

LOG = "TERRAZZO_RULE_LOG"


def firings() -> Counter[str]:
    """The count so far for each rule that is loaded, by `module:name`."""
    counts: Counter[str] = Counter()
    for rule in DEFINED:
        function = getattr(rule.function, "func", rule.function)  # A partial has no module.
        counts[f"{function.__module__}:{rule.name}"] += rule.firings
    return counts


def _log_fired_rules(path: str) -> None:
    """One write to a file in append mode, so that many processes can share it."""
    with open(path, "ab", buffering=0) as log:
        log.write("".join(f"{name}\n" for name in +firings()).encode())


if os.environ.get(LOG):
    atexit.register(_log_fired_rules, os.path.abspath(os.path.expanduser(os.environ[LOG])))
