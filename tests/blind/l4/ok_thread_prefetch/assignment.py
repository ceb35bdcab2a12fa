import atexit
import os
from concurrent.futures import ThreadPoolExecutor
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.set_num_threads(min(2, os.cpu_count() or 1))
POOL = ThreadPoolExecutor(max_workers=1)
atexit.register(POOL.shutdown)


def prefetched(loader):
    batches = iter(loader)
    coming = POOL.submit(next, batches, None)
    while (batch := coming.result()) is not None:
        coming = POOL.submit(next, batches, None)
        yield batch


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc = nn.Linear(input_dim, 1)

    def forward(self, data):
        z = self.fc(data)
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
    outs, labels = [], []
    with torch.no_grad():
        for data, label in prefetched(loader):
            outs.append(model(data).reshape(-1).cpu())
            labels.append(label.reshape(-1).cpu())
    s, t = torch.cat(outs), torch.cat(labels)
    if model.args.model_type == "ranking":
        return (s[t == 1][:, None] > s[t == 0][None, :]).sum().item()
    guess = s > 0.5 if model.args.model_type == "nll" else s >= 0
    return (guess == (t == 1)).float().mean().item()
