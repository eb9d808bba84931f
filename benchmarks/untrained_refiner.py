"""Write a refiner that changes nothing: with it, diff-naf does the same work on unrefined views."""

import argparse
from pathlib import Path

from diffnaf.diffusion.network import Architecture, DualBranch
from diffnaf.diffusion.weights import save_weights

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    save_weights(DualBranch(Architecture()), {}, parser.parse_args().weights)
