import pytest
import torch
import torch.nn.functional as F

from embed.errors import LookalikeError
from embed.evaluation.metrics import Labelled, retrieval
from train.adapt.labels import Labels, read_labels
from train.adapt.selection.teaching import _partners


@pytest.fixture
def labels():
    torch.manual_seed(0)
    return Labels.split([*"abc" * 10, "d"])


def test_the_score_is_the_map_of_the_held_out_images_alone(labels):
    vectors = torch.randn(50, 6)
    assert labels.classes[labels.held].bincount().tolist() == [3, 3, 3]
    held = Labelled(
        F.normalize(vectors[:31][labels.held]).numpy(), labels.classes[labels.held].numpy()
    )
    assert float(labels.precisions(vectors).mean()) == pytest.approx(retrieval(held)[1], abs=1e-3)


def test_held_out_labels_reach_neither_the_pairs_nor_the_directions(labels):
    vectors = torch.randn(80, 6)
    other = labels._replace(classes=torch.where(labels.held, 0, labels.classes))
    assert torch.equal(labels.directions(vectors), other.directions(vectors))
    assert torch.equal(partners := _partners(vectors, labels), _partners(vectors, other))
    known = ~labels.held
    assert (labels.classes[partners[:31][known]] == labels.classes[known, None]).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,kind,site\n1.png,a,x", "name one `label`"),
        ("file,kind\n1.png,a\n2.png,b", "two classes with 4"),
        ("file,kind\nother.png,a", "no cell names"),
    ],
)
def test_a_sheet_that_will_not_do_says_why(tmp_path, text, cause):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(LookalikeError, match=cause):
        read_labels(tmp_path / "labels.csv", tmp_path, ["1.png", "2.png"])
