from pathlib import Path

SEED = 2021
TRAIN_FRACTION = 0.7
DATA_FILE = Path(__file__).resolve().parent / "dataset.csv"
HPARAMS = {"model_type": "nll", "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005}
