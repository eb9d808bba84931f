"""How well the report's map of instability follows the true error, within the object, on simulated scans."""

import numpy as np
from conditions import CASES, make
from scipy.stats import spearmanr

import diffnaf
from diffnaf.inverse.tv_fit import split_views
from diffnaf.report.evidence import local_rms

if __name__ == "__main__":
    print("| Object | Views | Flaw | Rank correlation | True error over instability |")
    for case in (CASES[number] for number in (1, 4, 6, 8, 11, 16, 18, 21)):
        scan, truth = make(case)
        result, fewer = (
            diffnaf.reconstruct(s, grid=truth.grid).values for s in (scan, scan[split_views(len(scan))[0]])
        )
        inside = truth.values > 0.1 * np.percentile(truth.values, 99)
        instability, error = (local_rms(result - other)[inside] for other in (fewer, truth.values))
        correlation, ratio = spearmanr(instability, error)[0], np.median(error / instability)
        print(f"| {case.subject} | {case.views} | {case.flaw} | {correlation:.2f} | {ratio:.1f} |", flush=True)
