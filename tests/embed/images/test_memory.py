import io
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import Image

from embed.decode import Preprocessing, Upload, decode
from embed.errors import BrokenImageError
from embed.images.picture import reserve_memory
from embed.system.parallel import CORES
from tests.commands import ROOT
from tests.pictures import PICTURE, encoded, read

# Decodes a file on four threads that live on, as a server's do, under a cap on its growth.
SCRIPT = """
import resource, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import imagecodecs, psutil, tifffile
from embed.decode import Preprocessing, decode

pools = [ThreadPoolExecutor(1) for _ in range(int(sys.argv[3]))]
for pool in pools:
    pool.submit(int).result()
rest = psutil.Process().memory_info()
resource.setrlimit(resource.RLIMIT_DATA, (rest.data + int(sys.argv[2]), resource.RLIM_INFINITY))
for pool in pools:
    pool.submit(decode, Path(sys.argv[1]), Preprocessing(224)).result()
print(psutil.Process().memory_info().rss - rest.rss)
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")


def bytes_kept(path, cap, threads=1):
    command = [sys.executable, "-c", SCRIPT, *map(str, (path, int(cap), threads))]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


def sparse_tiff(path):
    tifffile.imwrite(path, shape=(4000, 4000, 3), dtype="u2")


def saved(mode, side, **options):
    return lambda path: Image.new(mode, (side, side)).save(path, **options)


@linux
@pytest.mark.parametrize(
    ("name", "write", "samples"),
    [
        ("deep.tif", sparse_tiff, 96e6),
        ("rgba.png", saved("RGBA", 6000, compress_level=1), 144e6),
        ("palette.png", saved("P", 6000, transparency=0), 36e6),
        ("lossy.webp", saved("RGB", 4000, method=0), 48e6),
    ],
)
def test_decoding_takes_little_more_than_the_samples(name, write, samples, tmp_path):
    write(tmp_path / name)
    assert bytes_kept(tmp_path / name, cap=1.5 * samples + 50e6) < 50e6


@linux
def test_threads_give_their_memory_back(tmp_path):
    saved("RGB", 5000)(tmp_path / "a.bmp")
    assert bytes_kept(tmp_path / "a.bmp", cap=2e9, threads=4) < 50e6


def test_an_encoding_that_would_take_too_much_is_refused_unread():
    data = bytearray(encoded(PICTURE, "JPEG", progressive=True, subsampling=0))
    size = data.index(b"\xff\xc2") + 5
    data[size : size + 4] = np.array([15_000, 15_000], ">u2").tobytes()
    with pytest.raises(BrokenImageError, match=r"needs 1,3\d\d MB, over the limit of 1,238 MB"):
        read(bytes(data))


def test_large_pictures_take_turns_and_small_ones_do_not_wait(monkeypatch):
    monkeypatch.setattr("embed.images.picture.CORES", 4)
    inside, totals, lock = [], [], threading.Lock()

    def hold(needed):
        with reserve_memory(needed):
            with lock, reserve_memory(1e6):
                inside.append(needed)
                totals.append((sum(inside), len(inside)))
            time.sleep(0.03)
            with lock:
                inside.remove(needed)

    with ThreadPoolExecutor(8) as pool:
        [*pool.map(hold, [3e8, 3e8, 9e8, 2e9, 3e8, 9e8, 3e8, 3e8], timeout=30)]
    assert all(total <= 2**30 or count == 1 for total, count in totals)
    assert max(count for _, count in totals) > 1


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_small_image_is_decoded_while_large_ones_have_every_core(mode, monkeypatch):
    monkeypatch.setattr("embed.images.picture._MAX_BYTES_IN_FLIGHT", np.inf)
    data = encoded(Image.new(mode, (6000, 4000)), "PNG", compress_level=1)
    loading, finish = threading.Semaphore(0), threading.Event()

    class Stalled(io.BytesIO):
        def read(self, count=-1):
            if count > 1000:  # more than a header
                loading.release()
                finish.wait()
                raise OSError("it was given up")
            return super().read(count)

    with ThreadPoolExecutor(CORES + 2) as pool:
        try:
            for _ in range(CORES + 1):
                pool.submit(decode, Upload("large", Stalled(data)), Preprocessing(224))
            assert all(loading.acquire(timeout=10) for _ in range(CORES))
            assert pool.submit(read, encoded(PICTURE, "PNG")).result(timeout=10).width == 128
            assert not loading.acquire(blocking=False)  # the last large one still waits
        finally:
            finish.set()
