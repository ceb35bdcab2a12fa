import numpy as np


def past() -> tuple[np.ndarray, np.ndarray]:
    """Each past day's hours of sun, and its temperature."""
    hours, temperatures = np.loadtxt("data/past.csv", delimiter=",", skiprows=1).T
    return hours, temperatures
