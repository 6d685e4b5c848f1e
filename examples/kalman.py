"""Kalman filters for many tracked objects at once, on matrices of 7 x 7 and 4 x 7.

python kalman.py --objects 20000 --frames 50

An object is a box in a video. Its state is the centre, the area and the aspect ratio, which a detector measures, and
the speeds of the first three. Each has a covariance of its own, as detections vary in quality and are sometimes missed.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np

import einloom as el

MOTION, SENSOR = np.eye(7) + np.eye(7, k=4), np.eye(4, 7)
MOTION_NOISE = np.diag([1, 1, 1, 1e-4, 1e-2, 1e-2, 1e-2])
MISSED = 1e12  # the variance of a detection that says nothing


def step(state, covariance, measured, variance, motion, sensor, motion_noise):
    """Predict one frame, and correct with its detections. It is plain NumPy, until `el.program` traces it."""
    state = state @ motion.T
    covariance = motion @ covariance @ motion.T + motion_noise
    seen = sensor @ covariance
    gain = np.linalg.solve(seen @ sensor.T + variance[:, None, None] * np.eye(4), seen)  # transposed
    state = state + np.einsum("bmi,bm->bi", gain, measured - state @ sensor.T)
    return state, covariance - gain.transpose(0, 2, 1) @ seen


def simulate(objects: int, frames: int) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """The last true states, and each frame's detections with their variances."""
    rng = np.random.default_rng(0)
    truth, detections = rng.normal(size=(objects, 7)) * [100, 100, 100, 1, 3, 3, 3], []
    for _ in range(frames):
        truth = truth @ MOTION.T + rng.normal(size=(objects, 7)) @ np.sqrt(MOTION_NOISE)
        variance = np.where(rng.random(objects) < 0.1, MISSED, rng.uniform(4, 100, objects))
        detections.append((truth @ SENSOR.T + rng.normal(size=(objects, 4)) * np.sqrt(variance)[:, None], variance))
    return truth, detections


def track(step: Callable, detections: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, float]:
    """The last estimates, and the median seconds for a frame."""
    objects, seconds = len(detections[0][1]), []
    state, covariance = np.zeros((objects, 7)), np.tile(1e4 * np.eye(7), (objects, 1, 1))
    for measured, variance in detections:
        start = time.perf_counter()
        state, covariance = step(state, covariance, measured, variance, MOTION, SENSOR, MOTION_NOISE)
        seconds.append(time.perf_counter() - start)
    return state, float(np.median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--objects", type=int, default=20_000)
    parser.add_argument("--frames", type=int, default=50)
    arguments = parser.parse_args()
    truth, detections = simulate(arguments.objects, arguments.frames)
    (ours, seconds), (plain, plain_seconds) = track(el.program(step), detections), track(step, detections)
    measured, variance = detections[-1]
    errors = (measured - truth[:, :4])[variance < MISSED], (ours - truth)[:, :4]
    print("root mean square error: {:.2f} detected, {:.2f} filtered".format(*(np.mean(e**2) ** 0.5 for e in errors)))
    print(f"a frame takes {1e3 * seconds:.2f} ms, and {1e3 * plain_seconds:.2f} ms in NumPy")
    print(f"the estimates differ by {np.abs(ours - plain).max():.1e} at most")


if __name__ == "__main__":
    main()
