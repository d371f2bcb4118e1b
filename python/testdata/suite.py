"""Runs the tests of torch.distributed that PyTorch ships, with Gloo's skips, on allsum.

    python suite.py RANKS [REGEX]

A test may fail only if it is listed here, or also fails on Gloo.
"""

import concurrent.futures
import importlib.util
import inspect
import multiprocessing
import os
import re
import sys
import types
import unittest

import runner

# These choose what to expect by the backend's name.
# They must pass when allsum replaces Gloo.
BY_NAME = r"test_accumulate_gradients_no_sync"
# These expect the text of an error of Gloo's, and must get one of allsum's.
BY_WORDING = r"test_barrier_timeout|test_monitored_barrier"
NEEDS_GPU = r"@(skip_if_no_gpu|skip_if_lt_x_gpu)"

PASSED, FAILED, SKIPPED = 0, 1, 2


def load():
    # PyTorch's tests only inherit from this package.
    if importlib.util.find_spec("expecttest") is None:
        sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)
    os.environ["BACKEND"] = "gloo"  # by which the tests are skipped, on import
    from torch.testing._internal import common_utils
    from torch.testing._internal.distributed import distributed_test as module

    common_utils.SEED = 1

    class Tests(module.TestDistBackend, module.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            self._start_processes(multiprocessing.get_context("fork").Process)

    return module, Tests


def run(name, backend):
    """Returns a test's outcome and output. The backend "replace" is allsum as Gloo."""

    def child():
        if backend == "replace":
            from allsum import _replace

            os.environ["ALLSUM_REPLACE"] = "gloo"
            _replace.install()
        if backend == "allsum":
            os.environ["BACKEND"] = module.BACKEND = "allsum"
        result = unittest.TestResult()
        Tests(name).run(result)
        for _, text in result.errors + result.failures:
            print(text, flush=True)
            sys.exit(FAILED)
        sys.exit(SKIPPED if result.skipped else PASSED)

    (code,), output = runner.run_ranks(name, [child])
    return code, output


def judge(name):
    test = getattr(Tests, name)
    is_skipped = getattr(test, "__unittest_skip__", False)
    if is_skipped or re.search(NEEDS_GPU, inspect.getsource(test)):
        return "skipped", ""
    code, output = run(name, "allsum")
    if code in (PASSED, SKIPPED):
        return "passed" if code == PASSED else "skipped", ""
    if re.match(BY_NAME, name):
        code, output = run(name, "replace")
        if code == PASSED:
            return "passed under Gloo's name:", ""
    has_other_text = "does not match" in output and "CollectiveError" in output
    if re.match(BY_WORDING, name) and has_other_text:
        return "expect Gloo's wording:", ""
    if run(name, "gloo")[0] != PASSED:
        return "do not pass on Gloo:", ""
    return "FAILED", output


ranks = int(sys.argv[1])
os.environ.update(
    WORLD_SIZE=str(ranks),
    GLOO_SOCKET_IFNAME="lo",
    OMP_NUM_THREADS="1",
    TORCH_DISABLE_ADDR2LINE="1",  # which takes seconds for each error
)
module, Tests = load()
pattern = sys.argv[2] if len(sys.argv) > 2 else ""
names = [
    name
    for name in unittest.TestLoader().getTestCaseNames(Tests)
    if re.search(pattern, name)
]
# The tests spend much of their time asleep, at barriers that poll files.
fork = multiprocessing.get_context("fork")
with concurrent.futures.ProcessPoolExecutor(24 // ranks, fork) as pool:
    results = list(pool.map(judge, names))
outcomes = {}
for name, (outcome, output) in zip(names, results, strict=True):
    if outcome == "FAILED":  # some have short time limits, and need the machine alone
        outcome, output = judge(name)
    outcomes.setdefault(outcome, []).append(name)
    if output:
        print(f"--- {name}\n{output[-3000:]}", flush=True)
for outcome, names in outcomes.items():
    print(len(names), outcome, *([] if outcome in ("passed", "skipped") else names))
sys.exit("FAILED" in outcomes or "passed" not in outcomes)
