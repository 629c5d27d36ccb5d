from edge_gru_export.optimize.descent import Descent, Option

PARTS = [
    [Option(10, 0), Option(9, 5), Option(2, 8)],  # the middle one is off the hull
    [Option(10, 0), Option(5, 1), Option(4, 4)],
]


def total(field):
    return lambda picks: sum(getattr(part[pick], field) for part, pick in zip(PARTS, picks, strict=True))


def test_the_path_takes_the_best_trades_first():
    assert Descent(PARTS).path == [(0, 0), (0, 1), (2, 1), (2, 2)]


def test_a_step_that_is_too_large_leaves_room_for_lesser_ones():
    assert Descent(PARTS).cheapest(lambda picks: total("noise")(picks) <= 4) == (0, 2)


def test_a_small_step_gives_way_to_a_large_one_that_it_would_crowd_out():
    assert Descent(PARTS).cheapest(lambda picks: total("noise")(picks) <= 8) == (2, 0)


def test_room_that_the_last_step_frees_is_given_back():
    assert Descent(PARTS).quietest(lambda picks: total("cost")(picks) <= 12) == (2, 0)
    assert Descent(PARTS).quietest(lambda picks: False) == (2, 2)
