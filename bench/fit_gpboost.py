"""Times GPBoost's negative binomial Gaussian process for bench/models.R.

The input is a CSV file with a row per cell and no header: the two coordinates, the offset, the
columns of the design, then one column of counts per gene. The output has a line per gene: the CPU
seconds, then the coefficients, after the word "fit" that tells it from GPBoost's own messages.
"""

import argparse
import time

import gpboost  # type: ignore[import-not-found, import-untyped, unused-ignore]
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def fit_gene(counts: Array, coords: Array, offset: Array, design: Array, standard_errors: bool) -> list[float]:
    """Fits at GPBoost's best setting: its default iterative solver is slower on this job."""
    model = gpboost.GPModel(
        likelihood="negative_binomial",
        gp_coords=coords,
        cov_function="exponential",
        gp_approx="vecchia",
        num_neighbors=10,
        matrix_inversion_method="cholesky",
        num_parallel_threads=1,
    )
    model.fit(y=counts, X=design, offset=offset)
    estimates = model.get_coef(std_err=standard_errors, format_pandas=False)
    return [float(value) for value in np.atleast_2d(estimates)[0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", help="the CSV file")
    parser.add_argument("n_coefficients", type=int, help="the number of columns of the design")
    parser.add_argument("--standard-errors", action="store_true")
    arguments = parser.parse_args()

    table = np.loadtxt(arguments.cells, delimiter=",")
    coords, offset, design, genes = np.split(table, [2, 3, 3 + arguments.n_coefficients], axis=1)
    for counts in genes.T:
        start = time.process_time()
        coefficients = fit_gene(counts.copy(), coords, offset.ravel(), design, arguments.standard_errors)
        print("fit", time.process_time() - start, *coefficients)


if __name__ == "__main__":
    main()
