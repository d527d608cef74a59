"""Estimates the constant offsets between the devices, or machine types, that a series uses."""

import numpy as np

from .ragged import Flags, Floats, Ints, Ragged, compute_label_quantiles, flag_changes

_HALF_LIFE_POINTS = 35


def flag_switches(series: Ragged, devices: Ints) -> Flags:
    """Flag the points whose device differs from the previous one. In `devices`, -1 is unknown."""
    is_switch = flag_changes(devices) & (devices >= 0) & (np.roll(devices, 1) >= 0)
    is_switch[series.starts] = False
    return is_switch


def estimate_offsets(
    logs: Floats, series: Ragged, devices: Ints, min_switches: int = 2
) -> tuple[Floats, Flags]:
    """Return each point's offset, and flag the switches that the offsets leave uncorrected.

    One switch is indistinguishable from a step at that commit. With several between two devices,
    the median jump is their offset. The reference is the device with the most recent points.
    """
    is_switch = flag_switches(series, devices)
    points = np.flatnonzero(is_switch & np.isfinite(logs + np.roll(logs, 1)))
    old, new, stride = devices[points - 1], devices[points], int(devices.max(initial=0)) + 2
    jumps = (logs[points] - logs[points - 1]) * np.sign(new - old)
    keys = (series.find_groups(points) * stride + np.minimum(old, new)) * stride
    keys += np.maximum(old, new)
    keys, edges, counts = np.unique(keys, return_inverse=True, return_counts=True)
    medians, minima = compute_label_quantiles(jumps, edges, counts, np.array([[0.5], [0]]))
    # With only two jumps, either may include a step, so they must agree.
    agrees = (counts > 2) | (medians - minima <= np.abs(medians) / 4)
    is_reliable = agrees & (counts >= min_switches)
    if not is_reliable.any():
        return np.zeros_like(logs), is_switch
    is_reliable &= 2 * counts > counts[is_reliable].max()  # the others wait for the recursion
    keys, deltas = keys[is_reliable], np.append(medians[is_reliable], -medians[is_reliable])

    # A node is a device of a series. The heaviest node's rank spreads through its component.
    nodes, labels = np.unique(series.labels * stride + devices % stride, return_inverse=True)
    ages = series.expand_groups(series.ends) - np.arange(series.size)
    by_rank = np.argsort(np.bincount(labels, 0.5 ** (ages / _HALF_LIFE_POINTS)))
    ranks, offsets = np.argsort(by_rank), np.zeros(len(nodes), logs.dtype)
    ends = nodes.searchsorted([keys // stride, keys // stride**2 * stride + keys % stride])
    sources, targets = ends.ravel(), ends[::-1].ravel()
    while (is_higher := ranks[sources] > ranks[targets]).any():
        source, target = sources[is_higher], targets[is_higher]
        ranks[target], offsets[target] = ranks[source], offsets[source] + deltas[is_higher]
    roots = np.where(devices < 0, -1, nodes[by_rank[ranks]][labels] % stride)
    remaining, is_switch = estimate_offsets(logs - offsets[labels], series, roots, min_switches)
    return offsets[labels] + remaining, is_switch
