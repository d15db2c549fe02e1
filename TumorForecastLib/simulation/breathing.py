"""Generators of synthetic breathing signals.

A signal is a level (sequences, times) that increases on inhale. It is zero at the mid-position,
and the breath that the 4DCT recorded has a peak-to-peak amplitude of 1.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from TumorForecastLib.core.volume import Array
from TumorForecastLib.motion.cycle import BreathingCycle
from TumorForecastLib.simulation.noise import apply_ar1_filter

REGULAR_PERIOD_S = 4.0
_MEAN_STEP_INTERVAL_S = 60
_MIN_PERIOD_S = 1.5
_HOLD_DURATION_RANGE_S = (12, 30)
_HOLD_LEVEL_SD = 0.2
_HOLD_DRIFT_PER_S = (-0.003, 0.004)
"""The mean and the SD. A hold tends to relax towards exhale."""
_HOLD_TRANSITION_S = 2.0

type SignalGenerator = Callable[[Generator, int, Array], Array]


def generate_regular_signal(rng: Generator, count: int, time_s: Array) -> Array:
    """Generate the paper's signal: a 4 s sine with white noise and steps in amplitude and period.

    Returns the level (`count`, n) at the increasing times `time_s` (n,).
    """
    step_s = np.diff(time_s, prepend=time_s[0])
    shape = (count, len(time_s))

    def sample_step_factors() -> Array:
        """A piecewise constant factor: 1, then 10 to 15 % above or below 1."""
        factors = 1 + rng.uniform(0.10, 0.15, shape) * rng.choice([-1, 1], shape)
        factors[:, 0] = 1
        is_step = rng.random(shape) < step_s / _MEAN_STEP_INTERVAL_S
        last_step = np.maximum.accumulate(is_step * np.arange(shape[1]), 1)
        return np.take_along_axis(factors, last_step, 1)

    initial_phase = rng.random((count, 1))
    cycles = initial_phase + np.cumsum(step_s / (REGULAR_PERIOD_S * sample_step_factors()), 1)
    noise = rng.normal(size=shape) * rng.uniform(0.5, 1.5, (count, 1)) / 20
    return sample_step_factors() * np.sin(2 * np.pi * cycles) / 2 + noise


def generate_natural_signal(rng: Generator, count: int, time_s: Array) -> Array:
    """Generate breaths of varying period, amplitude and shape, with drift, sighs and pauses.

    Returns the level (`count`, n) at the increasing times `time_s` (n,), with cardiac motion.
    """
    # Arrays of this shape hold one value for each sequence and breath.
    shape = (count, int((time_s[-1] - time_s[0]) / _MIN_PERIOD_S) + 14)

    def sample_uniform(low: float, high: float) -> Array:
        """One value for each sequence, (count, 1)."""
        return rng.uniform(low, high, (count, 1))

    def sample_ar1_noise(correlation: float) -> Array:
        """One standard normal value for each breath, correlated with the previous breath's."""
        innovations = rng.normal(size=shape)
        innovations[:, 1:] *= np.sqrt(1 - correlation**2)
        return apply_ar1_filter(innovations, correlation)

    def sample_band_noise(low_hz: float, high_hz: float) -> Array:
        """Band-limited noise of unit variance, (count, n)."""
        phases = (sample_uniform(low_hz, high_hz) * time_s + sample_uniform(0, 1) for _ in range(8))
        return np.sum([np.sin(2 * np.pi * phase) for phase in phases], axis=0) / 2

    irregularity = sample_uniform(0.15, 1.3)
    shared_noise = sample_ar1_noise(0.4)  # Correlates period and amplitude.
    is_sigh = rng.random(shape) < 0.025 * irregularity
    pause_s = (rng.random(shape) < 0.04 * irregularity) * rng.uniform(0.5, 4, shape)
    period_s = np.exp(
        sample_uniform(np.log(2.3), np.log(8))
        + 0.17 * irregularity * (0.6 * shared_noise + 0.8 * sample_ar1_noise(0.3))
    )
    period_s = np.maximum(period_s * (1 + 0.4 * is_sigh), _MIN_PERIOD_S)
    amplitude = np.exp(0.25 * irregularity * (0.8 * shared_noise + 0.6 * sample_ar1_noise(0.7)))
    amplitude *= 1 + is_sigh * rng.uniform(0.4, 1, shape)
    inhale_fraction = np.clip(
        sample_uniform(0.33, 0.55) + 0.05 * irregularity * sample_ar1_noise(0.2), 0.25, 0.65
    )
    exponent = np.exp(sample_uniform(-0.35, 0.8)) * np.exp(
        0.1 * irregularity * sample_ar1_noise(0.2)
    )
    baseline = irregularity * (0.04 * sample_ar1_noise(0.3) + 0.12 * sample_ar1_noise(0.97))

    end_s = np.cumsum(period_s + pause_s, 1)
    elapsed_s = time_s - time_s[0] + sample_uniform(2, 12)
    elapsed_s = elapsed_s + irregularity * 0.09 * sample_band_noise(0.1, 0.6)
    breath_index = np.stack([np.searchsorted(*pair) for pair in zip(end_s, elapsed_s, strict=True)])

    def gather_at_times(per_breath: Array, breath_offset: int = 0) -> Array:
        return np.take_along_axis(per_breath, breath_index + breath_offset, 1)

    phase = np.minimum(
        1 + (elapsed_s - gather_at_times(end_s - pause_s)) / gather_at_times(period_s), 1
    )
    peak_phase = gather_at_times(inhale_fraction)
    is_inhale = phase < peak_phase
    triangle = np.where(is_inhale, phase / peak_phase, (1 - phase) / (1 - peak_phase))
    waveform = np.sin(np.pi / 2 * triangle.clip(0, 1)) ** (2 * gather_at_times(exponent))
    trough = np.where(is_inhale, gather_at_times(baseline), gather_at_times(baseline, 1))
    peak = gather_at_times(amplitude + baseline)
    mean_level = 0.5 / np.sqrt(exponent.mean(1, keepdims=True))
    level = trough + (peak - trough) * waveform - mean_level
    cardiac_amplitude = sample_uniform(0, 0.02)
    cardiac_phase = sample_uniform(0.9, 1.5) * elapsed_s + sample_uniform(0, 1)
    cardiac_level = cardiac_amplitude * np.sin(2 * np.pi * cardiac_phase)
    return (
        level
        + cardiac_level
        + irregularity * sample_uniform(0, 0.03) * sample_band_noise(0.05, 1.2)
    )


def generate_hold_signal(rng: Generator, count: int, time_s: Array) -> Array:
    """Generate consecutive holds at varying levels, each with drift, tremor and cardiac motion.

    Returns the level (`count`, n) at the increasing times `time_s` (n,). The free breathing
    between holds is left out, because the beam is off then.
    """
    shape = (count, int((time_s[-1] - time_s[0]) / _HOLD_DURATION_RANGE_S[0]) + 4)
    durations_s = rng.uniform(*_HOLD_DURATION_RANGE_S, shape)
    ends_s = np.cumsum(durations_s, 1)
    elapsed_s = time_s - time_s[0] + ends_s[:, :1] + rng.random((count, 1)) * durations_s[:, 1:2]
    index = np.stack(
        [np.searchsorted(*pair, "right") for pair in zip(ends_s, elapsed_s, strict=True)]
    )
    levels = rng.normal(0, _HOLD_LEVEL_SD, shape)
    drifts_per_s = rng.normal(*_HOLD_DRIFT_PER_S, shape)
    rows = np.arange(count)[:, None]
    held_s = elapsed_s - ends_s[rows, index - 1]
    level = (
        levels[rows, index] + (held_s - durations_s[rows, index] / 2) * drifts_per_s[rows, index]
    )
    previous_level = (levels + durations_s / 2 * drifts_per_s)[rows, index - 1]
    previous_weight = np.cos(np.pi / 2 * np.minimum(held_s / _HOLD_TRANSITION_S, 1)) ** 2
    level += previous_weight * (previous_level - level)
    for max_amplitude, band_hz in ((0.03, (0.05, 0.3)), (0.04, (0.9, 1.5))):
        cycles = rng.uniform(*band_hz, (count, 1)) * elapsed_s + rng.random((count, 1))
        level += rng.uniform(0, max_amplitude, (count, 1)) * np.sin(2 * np.pi * cycles)
    return level


SIGNAL_GENERATORS: dict[str, SignalGenerator] = {
    "regular": generate_regular_signal,
    "natural": generate_natural_signal,
}


def select_generator(name: str, cycle: BreathingCycle) -> SignalGenerator:
    """Return the generator `name`, or that of holds if `cycle` is a breath-hold's."""
    return generate_hold_signal if cycle.is_breath_hold else SIGNAL_GENERATORS[name]
