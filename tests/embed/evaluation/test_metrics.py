import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score
from sklearn.neighbors import KNeighborsClassifier

from embed.evaluation.metrics import Labelled, knn_accuracy, linear_accuracy, retrieval


def blobs(seed, count=60, separation=1.0):
    labels = np.arange(count) % 3
    vectors = np.random.default_rng(seed).normal(size=(count, 8)) + separation * np.eye(8)[labels]
    return Labelled(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), labels)


@given(st.integers(0, 1000))
def test_retrieval_matches_a_query_at_a_time(seed):
    vectors, labels = images = blobs(seed, count=24)
    precisions, averages = [], []
    for query in range(24):
        scores = np.delete(vectors @ vectors[query], query)
        same = np.delete(labels == labels[query], query)
        precisions.append(same[np.argsort(-scores)[:10]].mean())
        averages.append(average_precision_score(same, scores))
    assert retrieval(images) == pytest.approx([100 * np.mean(precisions), 100 * np.mean(averages)])


def test_knn_matches_scikit_learn():
    train, test = blobs(0), blobs(1)
    oracle = KNeighborsClassifier(20, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.07))
    assert knn_accuracy(test, train) == pytest.approx(100 * oracle.fit(*train).score(*test))
    assert knn_accuracy(train) == pytest.approx(100 * np.mean(oracle.predict(None) == train.labels))


def test_the_probe_learns_real_classes_and_cannot_see_its_test_labels():
    assert linear_accuracy(blobs(0, separation=9)) == 100
    assert linear_accuracy(blobs(0, separation=9), blobs(1, separation=9)) == 100
    memorable = Labelled(np.random.default_rng(0).normal(size=(90, 200)), np.arange(90) % 3)
    assert linear_accuracy(memorable) < 50
