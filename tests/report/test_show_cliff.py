"""How `show` reports a cliff."""

from histories import History


def test_show_flags_a_cliff(tmp_path):
    shapes = {"shape": [(2, 32), (32, 2)]}
    history = History(tmp_path, 1).add("a.time_sum", [[1.0], [8.0]], params=shapes).save()
    assert "cliff: 8× ((2, 32))" in history.run_slipstream("show").stdout
    (case,) = history.show_cases("-b", "a.time_sum((32, 2))").values()
    assert case["cliff"] == {"factor": 8, "peer": "a.time_sum((2, 32))"}
