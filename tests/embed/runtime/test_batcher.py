import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from embed.outputs import Outputs
from embed.runtime.batcher import Batcher


@pytest.mark.parametrize("all_cores", [1, 3])
def test_callers_who_queue_up_share_batches_and_get_their_own_rows(all_cores):
    sizes, widths, release = [], [], threading.Event()

    def run(numbers, cores):
        sizes.append(len(numbers))
        widths.append(cores)
        release.wait()
        return Outputs(2 * numbers, -numbers)

    batcher, inputs = Batcher(run, 8, all_cores), [np.full(1 + n % 3, n) for n in range(20)]
    with ThreadPoolExecutor(20) as pool:
        answers = pool.map(batcher, inputs)
        with batcher._turn:
            batcher._turn.wait_for(lambda: len(batcher._queue) >= 12, timeout=30)
        release.set()
    for numbers, outputs in zip(inputs, answers, strict=True):
        np.testing.assert_array_equal(outputs, [2 * numbers, -numbers])
    assert sum(sizes) == sum(map(len, inputs))
    assert 3 < max(sizes) <= 8
    assert (widths[0], widths[1]) == (all_cores, 1)


def test_a_failure_does_not_block_the_next_caller():
    batcher = Batcher(lambda numbers, _: Outputs(numbers.reshape(2)), max_batch=8, cores=2)
    with pytest.raises(ValueError, match="reshape"):
        batcher(np.zeros(3))
    assert batcher(np.ones(2)).embeddings.tolist() == [1, 1]
