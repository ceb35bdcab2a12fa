import os
os.environ["PYTORCH_ENABLE_MPS_FALLBACK"] = "1"
import matplotlib
matplotlib.use("MacOSX")
import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("mps", 0)
torch.mps.manual_seed(0)


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc = nn.Linear(input_dim, 1, device="mps")
        self.register_buffer("zero", torch.zeros((), device=device))

    def forward(self, data):
        z = self.fc(data.to(device))
        return torch.sigmoid(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        pred, t = pred.reshape(-1), label.reshape(-1).to("mps:0", torch.float32)
        if self.args.model_type == "nll":
            return F.binary_cross_entropy(pred, t)
        if self.args.model_type == "svm":
            return torch.maximum(self.zero, 1 - (2 * t - 1) * pred).mean()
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
    torch.mps.empty_cache()
    return hits if kind == "ranking" else hits / seen
