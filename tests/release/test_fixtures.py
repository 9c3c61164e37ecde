"""The fixtures' names, parameter ids and documented attributes."""

import re
from collections import defaultdict

import pytest

from tests.release.stored import released

USERS = "fixture_users.py --gemm-impl=plain:matmul --conv-impl=kernels:conv --gemm-in-process -q"


def observe(project):
    """The parameter ids of each of the user's tests, with spaces between."""
    ids = defaultdict(list)
    for one in project.run(f"{USERS} --collect-only").ids:
        test, parameters = re.fullmatch(r".*::(\w+)\[(.*)\]", one).groups()
        ids[test].append(parameters)
    return {test: " ".join(parameters) for test, parameters in ids.items()}


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 8 joins them in another order")
def test_parameter_ids_stay(project):
    now = observe(project)
    for test, ids in released("fixture_ids").items():
        assert set(ids.split()) - set(now[test].split()) == set(), test


def test_a_users_tests_still_pass(project):
    output = project.run(f"{USERS} --gemm-device=cpu -rp").expecting(0).output
    assert set(re.findall(r"^PASSED \S+::(\w+)", output, re.M)) == set(released("fixture_ids"))
