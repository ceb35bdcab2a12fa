from __future__ import print_function
import sys
from google.colab import drive
drive.mount("/content/gdrive", force_remount=True)
LAB_DIR = "courses/ml/lab4"
assert LAB_DIR, "say where the lab lives"
sys.path.insert(0, f"/content/gdrive/MyDrive/{LAB_DIR}")
%cd /content/gdrive/My\ Drive/$LAB_DIR
%load_ext autoreload
%autoreload 2
import matplotlib.pyplot as plt
import torch
import torch.nn as nn
import torch.nn.functional as F
plt.rcParams.update({"figure.figsize": (8, 6), "image.cmap": "gray"})

WANT_GPU = True
dtype = torch.float32
if WANT_GPU and torch.cuda.is_available():
    device = torch.device("cuda")
else:
    device = torch.device("cpu")


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.w = nn.Parameter(torch.randn(input_dim, 1, device=device, dtype=dtype) / input_dim ** 0.5)
        self.b = nn.Parameter(torch.zeros(1, device=device, dtype=dtype))

    def forward(self, data):
        z = data.to(device=device, dtype=dtype).mm(self.w) + self.b
        return torch.sigmoid(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        pred, t = pred.reshape(-1), label.reshape(-1).to(pred)
        if self.args.model_type == "nll":
            return F.binary_cross_entropy(pred, t)
        if self.args.model_type == "svm":
            return F.relu(1 - (2 * t - 1) * pred).mean()
        pos, neg = pred[t == 1], pred[t == 0]
        return F.relu(neg[None, :] - pos[:, None]).sum()


def evaluate(loader, model):
    model.eval()
    outs, labels = [], []
    with torch.no_grad():
        for data, label in loader:
            outs.append(model(data).reshape(-1).cpu())
            labels.append(label.reshape(-1).cpu())
    s, t = torch.cat(outs), torch.cat(labels)
    if model.args.model_type == "ranking":
        return (s[t == 1][:, None] > s[t == 0][None, :]).sum().item()
    guess = s > 0.5 if model.args.model_type == "nll" else s >= 0
    return (guess == (t == 1)).float().mean().item()
