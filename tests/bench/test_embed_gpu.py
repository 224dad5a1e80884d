from bench.embed_gpu import measure


def test_the_tiny_mode_checks_fp16_in_fixed_batches():
    exact, alone, *speeds = measure(tiny=True)
    assert exact.target <= exact.ratio
    assert alone.target <= alone.ratio
    assert [row.ours > 0 and row.peer > 0 for row in speeds] == [True] * 3
