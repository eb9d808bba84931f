"""How well the report's map of instability follows the true error, within the object, on simulated scans."""

import numpy as np
from conditions import CASES, make
from scipy.stats import spearmanr

from diffnaf.pipeline.job import Job
from diffnaf.pipeline.reconstruction import run_job
from diffnaf.report.evidence import gather, local_rms

if __name__ == "__main__":
    print("| Object | Views | Flaw | Rank correlation | True error over instability |")
    for case in (CASES[number] for number in (1, 4, 6, 8, 11, 16, 18, 21)):
        scan, truth = make(case)
        done = run_job(scan, Job(grid=truth.grid))
        inside = truth.values > 0.1 * np.percentile(truth.values, 99)
        instability, error = gather(done).instability[inside], local_rms(done.volume.values - truth.values)[inside]
        correlation, ratio = spearmanr(instability, error)[0], np.median(error / instability)
        print(f"| {case.subject} | {case.views} | {case.flaw} | {correlation:.2f} | {ratio:.1f} |", flush=True)
