import sys
import torch
import torch.nn as nn
import torch.nn.functional as F
from tqdm import tqdm

from labkit import CONFIG, LOSSES
from utils import timed


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc = nn.Linear(input_dim, 1, bias=CONFIG["bias"])
        self.criterion = LOSSES[args.model_type]()

    def forward(self, data):
        z = self.fc(data)
        return torch.sigmoid(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        return self.criterion(pred.view(-1), label.view(-1).to(pred.dtype))


@timed
def evaluate(loader, model):
    model.eval()
    outs, labels = [], []
    with torch.no_grad(), tqdm(unit="row", file=sys.stdout, dynamic_ncols=True) as bar:
        for data, label in loader:
            outs.append(model(data).reshape(-1).cpu())
            bar.update(len(data))
            labels.append(label.reshape(-1).cpu())
    s, t = torch.cat(outs), torch.cat(labels)
    if model.args.model_type == "ranking":
        return (s[t == 1][:, None] > s[t == 0][None, :]).sum().item()
    guess = s > 0.5 if model.args.model_type == "nll" else s >= 0
    return (guess == (t == 1)).float().mean().item()
