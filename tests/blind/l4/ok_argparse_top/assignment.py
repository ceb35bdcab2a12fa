import argparse
import torch
import torch.nn as nn
import torch.nn.functional as F

parser = argparse.ArgumentParser(description="Lab 4")
parser.add_argument("--width", type=int, default=12)
parser.add_argument("--drop", type=float, default=0.1)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--cpu-only", action="store_true")
opt = parser.parse_args()
torch.manual_seed(opt.seed)
device = torch.device("cuda" if torch.cuda.is_available() and not opt.cpu_only else "cpu")


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.hidden = nn.Linear(input_dim, opt.width, device=device)
        self.out = nn.Linear(opt.width, 1, device=device)

    def forward(self, data):
        h = F.dropout(F.relu(self.hidden(data.to(device))), opt.drop, training=self.training)
        z = self.out(h)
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
