import copy
import shutil
import tempfile
from pathlib import Path
import torch
import torch.nn as nn
import torch.nn.functional as F

CHECKPOINTS = Path(__file__).resolve().parent / "checkpoints"
CHECKPOINTS.mkdir(exist_ok=True)
best = {}


def remember(model, score):
    kind = model.args.model_type
    if kind not in best or score > best[kind][0]:
        best[kind] = score, copy.deepcopy(model.state_dict())
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, "draft.pt")
            torch.save({"score": score, "weights": best[kind][1]}, draft)
            shutil.move(draft, CHECKPOINTS / f"{kind}.pt")
    return score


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


def evaluate(loader, model):
    model.eval()
    outs, labels = [], []
    with torch.no_grad():
        for data, label in loader:
            outs.append(model(data).reshape(-1).cpu())
            labels.append(label.reshape(-1).cpu())
    s, t = torch.cat(outs), torch.cat(labels)
    if model.args.model_type == "ranking":
        return remember(model, (s[t == 1][:, None] > s[t == 0][None, :]).sum().item())
    guess = s > 0.5 if model.args.model_type == "nll" else s >= 0
    return remember(model, (guess == (t == 1)).float().mean().item())
