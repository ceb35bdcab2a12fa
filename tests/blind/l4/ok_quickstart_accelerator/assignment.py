"""
Lab 4
=====
"""
# %%
# Set-up
# ------
import matplotlib.pyplot as plt
import torch.backends.cudnn as cudnn
import torch
import torch.nn as nn
import torch.nn.functional as F
from PIL import Image
from torchvision import datasets, models
from torchvision.transforms import v2

cudnn.benchmark = True
plt.ion()
prepare = {"train": v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])}
device = "cpu"
if torch.accelerator.is_available():
    device = torch.accelerator.current_accelerator()
print("Running on", device)


@torch.no_grad()
def start(layer):
    if isinstance(layer, nn.Linear):
        nn.init.orthogonal_(layer.weight)
        layer.bias.zero_()


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc = nn.Sequential(nn.Flatten(), nn.Linear(input_dim, 16), nn.GELU(), nn.Linear(16, 1))
        self.apply(start).to(device)

    def forward(self, data):
        z = self.fc(data.to(device))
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
    kind = model.args.model_type
    hits, seen = 0, 0
    with torch.no_grad():
        for X, y in loader:
            X, y = X.to(device), y.to(device).view(-1)
            out = model(X).view(-1)
            if kind == "ranking":
                hits += torch.gt(out[y == 1].unsqueeze(1), out[y == 0]).sum().item()
            else:
                guess = out.gt(0.5) if kind == "nll" else out.ge(0)
                hits += guess.eq(y.bool()).sum().item()
            seen += len(y)
    return hits if kind == "ranking" else hits / seen
