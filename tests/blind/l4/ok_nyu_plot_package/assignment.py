import random
import torch
import torch.nn as nn
import torch.nn.functional as F
from IPython import display
from res.looks import *

dark_theme()
SEED = 2024
random.seed(SEED)
torch.manual_seed(SEED)
device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
cloud = torch.randn(200, 2).to(device)
show_points(cloud, cloud[:, 0] > 0)
display.clear_output(wait=True)


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc = nn.Sequential(nn.Linear(input_dim, 12), nn.LeakyReLU(), nn.Linear(12, 1))
        self.fc.to(device)

    def forward(self, data):
        z = self.fc(data.to(device))
        return torch.sigmoid(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        kind = self.args.model_type
        out = pred.flatten()
        y = label.flatten().to(out.device)
        if kind == "nll":
            value = nn.BCELoss()(out, y.type_as(out))
        elif kind == "svm":
            value = (1 - torch.where(y > 0, out, -out)).clamp(min=0).mean()
        else:
            value = (out[y == 0].unsqueeze(0) - out[y == 1].unsqueeze(1)).clamp(min=0).sum()
        return value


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
