import warnings
import pandas as pd
from scipy import stats
import torch
import torch.nn as nn
import torch.nn.functional as F

warnings.filterwarnings("ignore")
pd.options.display.float_format = "{:.3f}".format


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
    with torch.set_grad_enabled(False):
        rows = torch.cat([torch.column_stack((model(x), y.float())) for x, y in loader])
    df = pd.DataFrame(rows.numpy(), columns=["score", "label"])
    positive = (df.label == 1).to_numpy()
    if model.args.model_type == "ranking":
        # rows below each positive, less the positives below it
        below = stats.rankdata(df.score, method="min")[positive].sum()
        result = int(below - stats.rankdata(df.score[positive], method="min").sum())
    else:
        guess = df.score > 0.5 if model.args.model_type == "nll" else df.score >= 0
        result = (guess == positive).mean()
    with open("history.csv", "a") as f:
        print(model.args.model_type, result, sep=",", file=f)
    return result
