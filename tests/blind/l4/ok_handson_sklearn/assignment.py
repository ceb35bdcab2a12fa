import sys
from pathlib import Path
if sys.version_info < (3, 9):
    sys.exit("Python 3.9 or newer, please")
ON_COLAB = "google.colab" in sys.modules
if ON_COLAB:
    %pip install -q optuna torchmetrics
from packaging.version import Version
import matplotlib.pyplot as plt
import numpy as np
import sklearn
from sklearn.metrics import accuracy_score
import torch
import torch.nn as nn
import torch.nn.functional as F
assert Version(sklearn.__version__) >= Version("1.0")
plt.rc("font", size=12)
FIGURES = Path() / "figures" / "lab4"
FIGURES.mkdir(parents=True, exist_ok=True)


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc = nn.Linear(input_dim, 1)

    def forward(self, data):
        z = self.fc(data)
        return torch.sigmoid(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        pred, t = pred.reshape(-1), label.reshape(-1).to(pred)
        if self.args.model_type == "nll":
            return F.binary_cross_entropy(pred, t)
        if self.args.model_type == "svm":
            return F.relu(1 - (2 * t - 1) * pred).mean()
        pos, neg = pred[t == 1], pred[t == 0]
        return F.relu(neg[None, :] - pos[:, None]).sum()


@torch.no_grad()
def evaluate(loader, model):
    model.eval()
    parts = [(model(x).numpy().ravel(), y.numpy().ravel()) for x, y in loader]
    s, t = map(np.concatenate, zip(*parts))
    if model.args.model_type == "ranking":
        return np.searchsorted(np.sort(s[t == 0]), s[t == 1], side="left").sum()
    guess = s > 0.5 if model.args.model_type == "nll" else s >= 0
    return accuracy_score(t.astype(int), guess.astype(int))
