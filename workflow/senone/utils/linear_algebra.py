"""Simultaneous diagonalization of two covariance matrices, for LDA and PLDA."""

import numpy as np

from senone.utils.types import Float64Array


def diagonalize_covariances(
    within_covariance: Float64Array, between_covariance: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return a transform that whitens `within_covariance` and diagonalizes `between_covariance`.

    The second result holds the between-class variance along each row of the transform. Rows are
    sorted by decreasing variance.
    """
    within_variances, within_eigenvectors = np.linalg.eigh(within_covariance)
    # The floor keeps the transform finite if `within_covariance` is singular.
    variance_floor = 1e-6 * within_variances[-1] + 1e-20
    whitening = within_eigenvectors / np.sqrt(np.maximum(within_variances, variance_floor))
    whitened_between = whitening.T @ between_covariance @ whitening
    between_variances, between_eigenvectors = np.linalg.eigh(whitened_between)
    transform = (whitening @ between_eigenvectors).T
    return transform[::-1], between_variances[::-1].clip(0)
