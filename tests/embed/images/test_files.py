import pytest

from embed.errors import LookalikeError
from embed.images.files import find_images
from tests.toy_model import write_noise


def test_images_are_known_by_content_and_clutter_is_passed_over(tmp_path):
    wanted = ["A.JPG", "no suffix", "sub/deep/画像.png", "wrong.dat", "Фото.JpEg"]
    clutter = ["._A.JPG", ".cache/a.png", "__MACOSX/a.png", "@eaDir/a.jpg", "clip.THM"]
    for name in wanted + clutter:
        write_noise(tmp_path / name, 0)
    for name in (".DS_Store", "A.xmp", "Thumbs.db", "cars.txt", "sub/labels.json"):
        (tmp_path / name).write_text("BMW and P1 are not images")
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]


def test_links_are_followed_once_and_dangling_ones_are_named(tmp_path):
    write_noise(tmp_path / "elsewhere/b.png", 0)
    folder = write_noise(tmp_path / "images/a.png", 0).parent
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    (folder / "loop").symlink_to(folder)
    (folder / "gone.jpg").symlink_to(tmp_path / "nothing")
    problems = []
    assert find_images(folder, problems.append) == [folder / "a.png", folder / "linked/b.png"]
    assert ["gone.jpg" in str(problem) for problem in problems] == [True]


def test_a_folder_without_images(tmp_path):
    with pytest.raises(LookalikeError, match="no images"):
        find_images(tmp_path)
    with pytest.raises(LookalikeError, match="does not exist"):
        find_images(tmp_path / "missing")
    with pytest.raises(LookalikeError, match="is a file"):
        find_images(write_noise(tmp_path / "a.png", 0))
