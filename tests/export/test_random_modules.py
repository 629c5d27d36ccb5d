import pytest

from export_routes import Outcome, check, outcomes


@pytest.mark.slow
def test_every_route_is_right_or_refused_and_few_refuse():
    check([outcome for seed in (1, 2, 3, 4, 5, 7, 8) for outcome in outcomes(seed)])


@pytest.mark.parametrize(("kind", "count"), [("wrong", 1), ("refused", 3)])
def test_a_wrong_result_or_many_refusals_fail_the_run(kind, count):
    with pytest.raises(AssertionError):
        check([Outcome(0, "live", "right")] * 20 + [Outcome(1, "live", kind)] * count)
