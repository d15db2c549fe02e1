"""The 3D position of a lesion from one ray at a time, by a bank of Kalman filters.

The SI coordinate z is measured in every frame. The LR and AP coordinates are each a baseline, plus
a linear coupling to z and to its recent change, plus a residual that decays within seconds. Each
filter assumes its own size of the residuals, and is weighted by its likelihood.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from TumorForecastLib.core.volume import Array
from TumorForecastLib.tracking.history import History

# The layout of a state vector. Each slice holds an LR and an AP value.
_BASELINE = slice(0, 2)
_COUPLING = slice(2, 4)
_LAG_COUPLING = slice(4, 6)
_RESIDUAL = slice(6, 8)
_SI = 8
_STATE_COUNT = 9

_LAG_STEP_COUNT = 2
_COUPLING_SD = np.array([0.15, 0.25])
_LAG_COUPLING_SD = np.array([0.15, 0.2])
"""The day's deviation from the planned couplings, LR and AP."""
_BASELINE_DRIFT_MM = 0.04
_COUPLING_DRIFT = 0.004
"""Random walks, per root second."""
_RESIDUAL_TIME_S = 3.0
_RESIDUAL_SDS_MM = np.array(list(product([0.15, 0.3, 0.6, 1.2, 2.4], repeat=2)))
_TYPICAL_RESIDUAL_SDS_MM = np.array([0.4, 0.55])
_RESIDUAL_LOG_COVARIANCE = np.array([[0.5, 0.35], [0.35, 0.5]])
"""The population's distribution of the log of the two residual SDs."""
_WEIGHT_MEMORY_S = 60.0
_INDEPENDENT_INTERVAL_S = 0.5
"""Frames closer than this share their errors, so together they count as one in a filter's weight."""
_SI_SD_MM = 30.0
_MAX_DRIFT_S = 300.0
_COUCH_SHIFT_SD_MM = 4.0


@dataclass(frozen=True, eq=False)
class PlannedCoupling:
    """The regression of the planned LR and AP motion on the SI motion."""

    coupling: Array
    lag_coupling: Array

    @staticmethod
    def from_paths(paths_mm: Array) -> "PlannedCoupling":
        """Fit `paths_mm` (paths, steps, 3), whose steps are `STEP_S` apart."""
        centred_mm = paths_mm - paths_mm.mean(1, keepdims=True)
        present_mm = centred_mm[:, _LAG_STEP_COUNT:].reshape(-1, 3)
        change_mm = present_mm[:, 2] - centred_mm[:, :-_LAG_STEP_COUNT, 2].ravel()
        inputs_mm = np.column_stack([present_mm[:, 2], change_mm])
        # The ridge keeps the slopes of a lesion with almost no SI motion near zero.
        gram = inputs_mm.T @ inputs_mm + 0.1 * len(inputs_mm) * np.eye(2)
        return PlannedCoupling(*np.linalg.solve(gram, inputs_mm.T @ present_mm[:, :2]))


class RayFilter:
    """Positions are offsets from the planned centroid, in LPS mm."""

    def __init__(self, planned: PlannedCoupling, baseline_covariance_mm2: Array) -> None:
        mean = np.zeros(_STATE_COUNT)
        mean[_COUPLING] = planned.coupling
        mean[_LAG_COUPLING] = planned.lag_coupling
        # A baseline shift in z is not breathing, so the coupling does not apply to it.
        to_baseline = np.column_stack([np.eye(2), -planned.coupling])
        covariance = np.zeros((_STATE_COUNT, _STATE_COUNT))
        covariance[_BASELINE, _BASELINE] = to_baseline @ baseline_covariance_mm2 @ to_baseline.T
        covariance[_COUPLING, _COUPLING] = np.diag(_COUPLING_SD**2)
        covariance[_LAG_COUPLING, _LAG_COUPLING] = np.diag(_LAG_COUPLING_SD**2)
        # The first axis is the hypothesis that the couch has, or has not, moved unrecorded.
        shape = (2, len(_RESIDUAL_SDS_MM))
        self._means = np.tile(mean, (*shape, 1))
        self._covariances = np.tile(covariance, (*shape, 1, 1))
        deviations = np.log(_RESIDUAL_SDS_MM / _TYPICAL_RESIDUAL_SDS_MM)
        whitened = np.linalg.solve(_RESIDUAL_LOG_COVARIANCE, deviations.T).T
        self._log_priors = np.tile(-0.5 * (deviations * whitened).sum(1), (2, 1))
        self._log_likelihoods = np.zeros(shape)
        self._si_history = History(_LAG_STEP_COUNT + 1)
        self._time_s = -np.inf

    def shift_baseline(self, shift_mm: Array) -> None:
        """Apply a known translation (3,) of the patient."""
        transition = np.eye(_STATE_COUNT)
        transition[_BASELINE, _COUPLING] = -shift_mm[2] * np.eye(2)
        self._means = self._means @ transition.T
        self._means[..., _BASELINE] += shift_mm[:2]
        self._covariances = transition @ self._covariances @ transition.T

    def allow_couch_shift(self, probability: float) -> None:
        """Restart the hypothesis that the patient has been translated by an unknown vector."""
        log_weights = self._log_priors + self._log_likelihoods
        totals = np.logaddexp.reduce(log_weights)
        means, covariances = _merge_gaussians(
            np.exp(log_weights - totals), self._means, self._covariances
        )
        self._means[:] = means
        self._covariances[:] = covariances
        self._covariances[1, :, _BASELINE, _BASELINE] += _COUCH_SHIFT_SD_MM**2 * np.eye(2)
        self._log_likelihoods[:] = totals - self._log_priors[0]
        self._log_likelihoods += np.log([[1 - probability], [probability]])

    def update(self, planes: Array, time_s: float) -> tuple[Array, Array]:
        """Add a ray, and return the position (3,) and its covariance (3, 3).

        `planes` (2, 4) maps a homogeneous position to two errors of unit variance.
        """
        elapsed_s = time_s - self._time_s
        self._time_s = time_s
        self._predict(elapsed_s)
        normals = planes[:, :3]
        observation = self._create_position_matrix(planes, time_s)
        rows = normals @ observation
        innovations = -planes[:, 3] - self._means @ rows.T
        cross = self._covariances @ rows.T
        innovation_covariances = rows @ cross + np.eye(2)
        precisions = np.linalg.inv(innovation_covariances)
        gains = cross @ precisions
        self._means += (gains @ innovations[..., None])[..., 0]
        self._covariances -= gains @ cross.swapaxes(-1, -2)
        self._covariances = (self._covariances + self._covariances.swapaxes(-1, -2)) / 2
        chi2 = np.einsum("...i,...ij,...j->...", innovations, precisions, innovations)
        log_likelihoods = -0.5 * (chi2 + np.log(np.linalg.det(innovation_covariances)))
        self._log_likelihoods += log_likelihoods * min(elapsed_s / _INDEPENDENT_INTERVAL_S, 1)
        self._log_likelihoods -= self._log_likelihoods.max()
        return _merge_gaussians(
            self._get_weights().ravel(),
            (self._means @ observation.T).reshape(-1, 3),
            (observation @ self._covariances @ observation.T).reshape(-1, 3, 3),
        )

    def _get_weights(self) -> Array:
        log_weights = self._log_priors + self._log_likelihoods
        return np.exp(log_weights - np.logaddexp.reduce(log_weights, None))

    def _predict(self, elapsed_s: float) -> None:
        decay = np.ones(_STATE_COUNT)
        decay[_RESIDUAL] = np.exp(-elapsed_s / _RESIDUAL_TIME_S)
        decay[_SI] = 0
        drift_s = min(elapsed_s, _MAX_DRIFT_S)
        noise = np.zeros((len(_RESIDUAL_SDS_MM), _STATE_COUNT))
        noise[:, _BASELINE] = _BASELINE_DRIFT_MM**2 * drift_s
        noise[:, _COUPLING] = noise[:, _LAG_COUPLING] = _COUPLING_DRIFT**2 * drift_s
        noise[:, _RESIDUAL] = _RESIDUAL_SDS_MM**2 * (1 - decay[_RESIDUAL] ** 2)
        noise[:, _SI] = _SI_SD_MM**2
        self._means *= decay
        self._covariances *= np.outer(decay, decay)
        self._covariances += noise[..., None] * np.eye(_STATE_COUNT)
        # The residuals' size may change, but evidence about the couch does not expire.
        couch = np.logaddexp.reduce(self._log_likelihoods, 1, keepdims=True)
        memory = np.exp(-min(elapsed_s, _WEIGHT_MEMORY_S) / _WEIGHT_MEMORY_S)
        self._log_likelihoods = couch + memory * (self._log_likelihoods - couch)

    def _create_position_matrix(self, planes: Array, time_s: float) -> Array:
        """Return the (3, states) map to the position, for the z that the ray `planes` gives."""
        baseline_mm = self._get_weights().ravel() @ self._means[..., _BASELINE].reshape(-1, 2)
        # Of the points on the ray, take the one that is horizontally nearest to the baseline.
        system = planes[:, :3].T @ planes[:, :3] + np.diag([1e-3, 1e-3, 1e-9])
        target = 1e-3 * np.append(baseline_mm, 0) - planes[:, :3].T @ planes[:, 3]
        z_mm = np.linalg.solve(system, target)[2:]
        change_mm = z_mm - self._si_history.append(z_mm, time_s)[0]
        matrix = np.zeros((3, _STATE_COUNT))
        matrix[0, :_SI:2] = matrix[1, 1:_SI:2] = (1, z_mm[0], change_mm[0], 1)
        matrix[2, _SI] = 1
        return matrix


def _merge_gaussians(weights: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    """Return the mean and covariance of the mixture along the first axis."""
    mean = (weights[..., None] * means).sum(0)
    deviations = means - mean
    spread = deviations[..., None] * deviations[..., None, :]
    return mean, (weights[..., None, None] * (covariances + spread)).sum(0)
