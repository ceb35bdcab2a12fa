import os, json, math
import matplotlib
import matplotlib.pyplot as plt
plt.set_cmap("magma")
%matplotlib inline
from matplotlib_inline.backend_inline import set_matplotlib_formats
set_matplotlib_formats("retina")
matplotlib.rcParams["lines.linewidth"] = 1.5
import seaborn as sns
sns.set_theme(style="ticks")
from tqdm.notebook import trange
import torch, torchvision
import torch.nn as nn
import torch.nn.functional as F
try:
    import lightning as L
except ModuleNotFoundError:
    !pip install -q lightning
    import lightning as L

RUNS = os.path.join("runs", "lab4")
os.makedirs(RUNS, exist_ok=True)
L.seed_everything(7)
torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc = nn.Linear(input_dim, 1)
        self.to(device)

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
