import numpy as np
from scipy.spatial.distance import cdist

from tilesplat.splat.sfm.solver import pairs
from tilesplat.splat.sfm.solver.descriptors import Index, learn_words, match, similarity


def seen(features, random):
    noisy = np.abs(features + random.normal(0, 0.08, features.shape))
    return (512 * noisy / np.linalg.norm(noisy, axis=1, keepdims=True)).clip(0, 255).astype("u1")


def world(count, random):
    return (
        random.random((40, 128))[random.integers(40, size=count)] ** 4
        + random.random((count, 128)) ** 8
    )


def test_the_index_finds_nearly_what_an_exact_search_does_and_nothing_false():
    random = np.random.default_rng(0)
    features = world(900, random)
    first, second = seen(features[:600], random), seen(features[300:], random)
    words = learn_words([first, second], 2)
    found = match(Index.of(first, words), Index.of(second, words))
    distances = np.sort(cdist(first, second), axis=1)
    exact = (distances[:, 0] < 0.8 * distances[:, 1]).sum()
    right = (found[:, 0] == found[:, 1] + 300).sum()
    assert exact >= 300 and right > 0.95 * 300 and len(found) - right <= 3
    nothing = Index.of(np.empty((0, 128), np.uint8), words)
    assert match(nothing, Index.of(first, words)).shape == (0, 2)


def test_shuffled_images_are_paired_with_those_that_they_overlap():
    random = np.random.default_rng(1)
    features, places = world(2400, random), random.permutation(60)
    shots = [seen(np.roll(features, -40 * place, 0)[:160], random) for place in places]
    chosen = set(pairs.first_pairs(similarity(shots, learn_words(shots, 60))))
    order = np.argsort(places).tolist()
    assert {tuple(sorted((order[i - 1], order[i]))) for i in range(60)} <= chosen


def test_pairs_grow_with_the_images_and_strays_get_another_try():
    alike = np.random.default_rng(2).random((1000, 1000), np.float32)
    assert len(pairs.first_pairs(alike)) <= 10 * 1000
    links = {(a, b): 50 for a in range(990) for b in range(a + 1, min(a + 4, 990))}
    graph = pairs.ViewGraph([500] * 1000, links | {(990, 991): 50, (5, 992): 0})
    further = pairs.further_pairs(alike, graph)
    assert {second for _, second in further} == set(range(990, 1000))
    assert not set(further) & set(graph.inliers) and len(further) <= 10 * pairs.RETRIES
