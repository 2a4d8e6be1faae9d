"""Train the codebooks of `compact`: `python scripts/make_codebooks.py`, about two minutes.

Each is found by k-means on the magnitudes of nearly Gaussian tuples, and then rounded to integers.
"""

import numpy as np
from scipy.spatial import KDTree

from asrport.variants.formats.codebooks import CODE_BITS, DEVIATION, LARGEST, PATH

LENGTHS = (3, 4, 5, 6)
# The samples of each round. The last rounds keep the entries on the integers.
FREE_ROUNDS, INTEGER_ROUNDS = [300_000] * 40 + [1_000_000] * 5, [1_500_000] * 2


def magnitudes(rng, count, length, widening=1.0):
    """A tuple lies in one row of a matrix, and rows differ a little in size."""
    sizes = DEVIATION * widening * rng.lognormal(0, 0.1, (count, 1))
    return np.abs(sizes * rng.standard_normal((count, length))).clip(max=LARGEST)


def moved_to_means(entries, samples):
    nearest = KDTree(entries).query(samples, workers=-1)[1]
    sums, counts = entries.copy(), 1 + np.bincount(nearest, minlength=len(entries))
    np.add.at(sums, nearest, samples)
    return sums / counts[:, None]


def train(length, rng):
    # The best density of entries is that of a wider Gaussian than the data's.
    entries = magnitudes(rng, 2 ** (CODE_BITS - length), length, np.sqrt(1 + 2 / length))
    for count in FREE_ROUNDS:
        entries = moved_to_means(entries, magnitudes(rng, count, length))
    for count in INTEGER_ROUNDS:
        entries = moved_to_means(entries.round(), magnitudes(rng, count, length))
    return entries.round().astype(np.int8)


def main():
    rng, books = np.random.default_rng(0), {}
    for length in LENGTHS:
        books[str(length)] = entries = train(length, rng)
        samples = magnitudes(rng, 200_000, length)
        error = np.square(KDTree(entries).query(samples)[0]).sum() / np.square(samples).sum()
        print(f"{length} weights to a code: {-10 * np.log10(error):.2f} dB")
    np.savez_compressed(PATH, **books)


if __name__ == "__main__":
    main()
