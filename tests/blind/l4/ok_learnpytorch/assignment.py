!nvidia-smi
try:
    import torch
    import torchvision
    assert int(torch.__version__.split(".")[0]) >= 2, "torch is too old"
    print(torch.__version__, torchvision.__version__)
except:
    !pip install -qU torch torchvision
    import torch
    import torchvision
from torch import nn
from torch.nn import functional as F
try:
    from torchinfo import summary
except:
    %pip install torchinfo
    from torchinfo import summary
from timeit import default_timer
from tqdm.auto import tqdm

device = "cuda" if torch.cuda.is_available() else "cpu"
device


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc = nn.Sequential(nn.Linear(in_features=input_dim, out_features=10), nn.Tanh(), nn.Linear(10, 1)).to(device)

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
    with torch.inference_mode():
        for X, y in tqdm(loader, desc="Testing", leave=False):
            X, y = X.to(device), y.to(device).view(-1)
            out = model(X).view(-1)
            if kind == "ranking":
                hits += torch.gt(out[y == 1].unsqueeze(1), out[y == 0]).sum().item()
            else:
                guess = out.gt(0.5) if kind == "nll" else out.ge(0)
                hits += guess.eq(y.bool()).sum().item()
            seen += len(y)
    return hits if kind == "ranking" else hits / seen
