import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sb3_boost.boosting.simplex import mix_projections, project


def project_by_sorting(vector):
    ordered = np.sort(vector)[::-1]
    water = (np.cumsum(ordered) - 1) / np.arange(1, len(vector) + 1)
    return np.maximum(vector - water[ordered > water][-1], 0)


@given(arrays(np.float64, 9, elements=st.floats(-50, 50)), arrays(bool, 9))
def test_each_head_is_projected_over_its_legal_levels(scores, mask):
    offsets = np.array([0, 1, 3, 9])
    mask[offsets[:-1]] = True
    expected = np.zeros(9)
    for head in np.split(np.arange(9), offsets[1:-1]):
        expected[head[mask[head]]] = project_by_sorting(scores[head[mask[head]]])
    np.testing.assert_allclose(project(scores[None], mask[None], offsets)[0], expected, atol=1e-12)


@given(arrays(np.float64, (3, 2, 4), elements=st.floats(-3, 3)))
def test_a_mixture_weights_the_projections(scores):
    weights = np.array([0.5, 0.3, 0.2])
    expected = np.tensordot(weights, np.apply_along_axis(project_by_sorting, 2, scores), 1)
    np.testing.assert_allclose(mix_projections(scores, weights, np.ones((2, 4), bool), np.array([0, 4])), expected, atol=1e-12)
