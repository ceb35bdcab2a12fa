"""Classifies a top-level module that cannot be imported as a library or as a part of the submission."""

import re
import sys
from collections.abc import Collection
from typing import Literal

_THIRD_PARTY_MODULES = """
    Bio IPython PIL PyPDF2 PyQt5 PyQt6 PySide6 absl accelerate albumentations altair autograd bokeh boto3 bs4 captum
    catboost category_encoders click cloudpickle colorama cupy cv2 cvxopt cvxpy d2l dask datasets dateutil dgl diffusers
    dill docx dotenv einops evaluate fastai flask flax folium gdown gensim geopandas google gradio graphviz gym
    gymnasium h5py huggingface_hub hydra icecream imageio imblearn imutils ipdb ipywidgets jax jaxtyping joblib kaggle
    kagglehub keras kornia librosa lightgbm lightning loguru lxml matplotlib missingno mlflow mlxtend mpl_toolkits
    networkx nltk nose numba numpy omegaconf onnx openai openpyxl optuna pandas patsy peft plotly polars prettytable
    psutil pyarrow pydantic pydot pydotplus pygame pylab pyspark pytest pytorch_lightning pytz regex requests rich
    scipy seaborn sentence_transformers sentencepiece shap six skimage sklearn skorch soundfile spacy sqlalchemy
    statsmodels streamlit sympy tabulate tensorboard tensorboardX tensorflow termcolor textblob theano tiktoken timm
    tokenizers torch torch_geometric torchaudio torchinfo torchmetrics torchsummary torchtext torchvision torchviz tqdm
    transformers typing_extensions ucimlrepo umap wandb wordcloud xarray xgboost xlrd yaml yellowbrick yfinance
"""
# sys.stdlib_module_names includes the modules of other platforms, but not those of other Python versions.
_OTHER_VERSION_STANDARD_MODULES = """
    aifc annotationlib asynchat asyncore audioop binhex cgi cgitb chunk compression crypt distutils dummy_threading
    formatter imghdr imp lib2to3 mailcap nntplib parser pipes smtpd sndhdr sunau symbol telnetlib uu xdrlib
    ConfigParser Queue StringIO Tkinter cPickle cStringIO urllib2
"""
_LIBRARY_MODULES = sys.stdlib_module_names.union(_THIRD_PARTY_MODULES.split(), _OTHER_VERSION_STANDARD_MODULES.split())

# Only whole names match: `python_utils`, `model_archiver` and `mysql` are libraries.
_GENERIC_NAME = (
    r"(utils?|utilit(y|ies)|helpers?|models?|dataset|data|dataloader|loader|config|constants|settings|common|main|src"
    r"|train|training|trainer|preprocess(ing)?|layers?|loss(es)?|metrics|net|network|functions?|funcs|module|code"
    r"|solution|submission|assignment|homework|hw|lab|task|exercise|problem|question|part)"
)
_OWN_MODULE_PATTERN = re.compile(
    rf"my_\w+|(my)?{_GENERIC_NAME}(_?\d+[a-z]?)?(_{_GENERIC_NAME}(_?\d+)?)*|(q|ex)_?\d+[a-z]?", re.IGNORECASE
)


def classify_missing_module(name: str, lab_modules: Collection[str]) -> Literal["library", "own", "unknown"]:
    """Classify the top-level module `name`. `lab_modules` has the stems of the solution's files and directories.

    A library name takes precedence over `lab_modules`: a solution's `datasets/` directory may contain only data.
    """
    if name in _LIBRARY_MODULES:
        return "library"
    if name in lab_modules or _OWN_MODULE_PATTERN.fullmatch(name):
        return "own"
    return "unknown"
