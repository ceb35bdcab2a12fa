"""Snippets that run under an older release, each with the library that it needs, and snippets with mistakes."""

SETUP = """
import io
import numpy as np
X = np.random.RandomState(0).rand(12, 2)
y = np.arange(12) % 2
w = np.ones((2, 1))
history = np.zeros(3)
"""
PANDAS_SETUP = """
import pandas as pd
df = pd.DataFrame({"name": list("abab"), "city": list("wxyz"), "age": [1, 2, 3, 4], "pay": [1.0, None, 3.0, 4.0]})
series = pd.Series([1.0, 2.0], index=["a", "b"])
"""


def build_source(snippet):
    """Prefix `snippet` with the imports and variables that it uses."""
    source = SETUP
    if any(name in snippet for name in ("pd.", "df", "series")):
        source += PANDAS_SETUP
    if "plt." in snippet:
        source += "import matplotlib; matplotlib.use('Agg'); import matplotlib.pyplot as plt\n"
    if "torch" in snippet:
        source += "import torch\n"
    return source + snippet + "\n"


OUTDATED_SNIPPETS = {
    "NumPy": [
        "X.astype(np.float)",
        "np.NaN",
        "from numpy import trapz",
        "X.ptp()",
        "np.asscalar(w[0])",
        "history[0] = w.T @ w",
        "float(np.dot(X[0], w))",
        "np.array([[1, 2], [3]])",
        "np.histogram(y, normed=True)",
        "np.percentile(y, 50, interpolation='nearest')",
        "np.array([300], dtype=np.uint8) + 300",
        # Idioms of course work from 2019 to 2023.
        "best = np.Inf",
        "import math; math.exp(-X[:1] @ w)",
        "def cost(v):\n    return v.T @ v\nfor k in range(3):\n    history[k] = cost(w)",
        "print('loss %.3f' % (w.T @ w))",
        "np.vstack(row for row in X)",
        "np.array([np.ones((2, 3)), np.ones((3, 1))][::-1])",
        "np.reshape(X, newshape=(2, 12))",
        "np.linspace(0, 1, 5).tostring()",
        "np.math.factorial(4)",
        "from numpy.lib.function_base import average",
        "history[1] += X[0].dot(w)",
        "from numpy.core.fromnumeric import product",
    ],
    "pandas": [
        "df.append(df)",
        "df.mean()",
        "df.groupby('name').mean()",
        "series[0]",
        "df.fillna(method='ffill')",
        "df.drop('age', 1)",
        "pd.date_range('2020', periods=3, freq='H')",
        "df.sum(level=0)",
        "pd.read_csv(io.StringIO('a b'), delim_whitespace=True)",
        # Idioms of course work from 2019 to 2023.
        "df.corr()",
        "df.fillna(df.median())",
        "[row[0] for _, row in df.iterrows()]",
        "df['name'].value_counts()[0]",
        "df.groupby('name')['age', 'pay'].sum()",
        "df.groupby('name').agg(np.mean)",
        "df.applymap(str)",
        "pd.to_datetime(pd.Series(['2020-01-05'])).dt.week",
        "df.loc[0, 'age'] = 'unknown'",
        "pd.set_option('max_columns', 50)",
        "pd.set_option('display.max_colwidth', -1)",
        "df['age'][:, np.newaxis]",
        "df['name'].str.split('a', 1)",
        "values = df['age'].values; values[0] = 5",
        "pd.to_numeric(df['name'], errors='ignore')",
        "pd.get_dummies(df['name']).values - pd.get_dummies(df['name']).values",
        "np.mean(df)",
        "pd.to_datetime(pd.Series(['2020-01-05', 'March 3, 2021']))",
        "df.set_index(pd.date_range('2020', periods=4))['age'].resample('M').sum()",
    ],
    "SciPy": [
        "from scipy.integrate import simps",
        "from scipy.misc import derivative",
        # Idioms of course work from 2019 to 2023.
        "from scipy import interp",
        "from scipy import stats; stats.mode(y)[0][0]",
        "from scipy import stats; stats.mode(['a', 'b', 'a'])",
        "from scipy.sparse import csr_matrix; csr_matrix(X).A",
        "from scipy.interpolate import interp2d; interp2d([0, 1], [0, 1], [[0, 1], [1, 2]])",
    ],
    "scikit-learn": [
        "from sklearn.datasets import load_boston",
        "from sklearn.linear_model import LinearRegression; LinearRegression(normalize=True)",
        "from sklearn.metrics import mean_squared_error; mean_squared_error(y, y, squared=False)",
        "from sklearn.linear_model import SGDClassifier; SGDClassifier(loss='log').fit(X, y)",
        "from sklearn.externals import joblib",
        "from sklearn.ensemble import BaggingClassifier; BaggingClassifier().set_params(base_estimator=None)",
        # Idioms of course work from 2019 to 2023.
        "from sklearn.preprocessing import OneHotEncoder; OneHotEncoder(sparse=False)",
        "from sklearn.feature_extraction.text import TfidfVectorizer as T; T().fit(['aa bb']).get_feature_names()",
        "from sklearn.metrics import plot_confusion_matrix",
        "from sklearn.linear_model import LogisticRegression as L; L(multi_class='multinomial')",
        "from sklearn.linear_model import LogisticRegression as L; L(penalty='none').fit(X, y)",
        "from sklearn.ensemble import RandomForestClassifier as R; R(2, max_features='auto').fit(X, y)",
        "from sklearn.model_selection import KFold; KFold(3, random_state=1)",
        "from sklearn.cluster import KMeans; KMeans(2, 'k-means++')",
        "from sklearn.metrics import confusion_matrix; confusion_matrix(y, y, [0, 1])",
        "from sklearn.utils import class_weight; class_weight.compute_class_weight('balanced', np.unique(y), y)",
        "from sklearn.datasets.samples_generator import make_blobs",
    ],
    "matplotlib": [
        "plt.style.use('seaborn-whitegrid')",
        "plt.grid(b=True)",
        "plt.annotate(s='a', xy=(0, 0))",
        # Idioms of course work from 2019 to 2023.
        "plt.figure().gca(projection='3d')",
        "from matplotlib import cm; cm.get_cmap('viridis')",
        "plt.xscale('log', basex=2)",
        "plt.figure().canvas.set_window_title('loss')",
        "plt.gca().xaxis.get_major_ticks()[0].label",
        "plt.gca().set_xticks([0, 1]); plt.gca().set_xticklabels(['a', 'b', 'c'])",
    ],
    "torch": [
        "buffer = io.BytesIO(); torch.save(torch.nn.ReLU(), buffer); buffer.seek(0); torch.load(buffer)",
        "torch.symeig(torch.eye(2))",
        # Idioms of course work from 2019 to 2023.
        "iter(torch.utils.data.DataLoader([1, 2])).next()",
        "torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.SGD([torch.ones(1)], 0.1), verbose=True)",
        "from torch._six import inf",
    ],
    "Python": [
        "from collections import Iterable",
        "import inspect; inspect.getargspec",
        # Idioms of course work from 2019 to 2023.
        "import random; random.sample({1, 2, 3}, 2)",
        "from fractions import gcd",
        "import math; math.factorial(4.0)",
    ],
}

MISTAKE_SNIPPETS = [
    "np.zeors(3)",
    "from numpy import zeors",
    "import numpy.linalgebra",
    "X.append(1)",
    "X @ X",
    "X.reshape(5, 5)",
    "np.sum(X, level=0)",
    "np.zeros(3, size=2)",
    "history[0] = X @ w",
    "float(X[0])",
    "import math; math.exp(X)",
    "for k in range(3): history[k] = X[k]",
    "np.array([[1, 2], [3]], dtype=float)",
    "history[5]",
    "history[1, 0]",
    "[1, 2].ptp()",
    "{}.iteritems()",
    "None.append(1)",
    "df.apend(df)",
    "df[0]",
    "df['salary']",
    "series[7]",
    "df['age'][9]",
    "df['name'].mean()",
    "df.groupby('name')['city'].mean()",
    "df.astype(float)",
    "df.fillna(methd='ffill')",
    "pd.date_range('2020', periods=3, freq='Hourly')",
    "pd.to_datetime(pd.Series(['2020-01-05', 'junk']))",
    "pd.to_datetime(pd.Series(['2020-01-05']), format='%d/%m/%Y')",
    "from sklearn.linear_model import LinearRegresion",
    "from sklearn.linear_model import LinearRegression; LinearRegression(alpha=1)",
    "from sklearn.linear_model import LinearRegression; LinearRegression().coef_",
    "from sklearn.linear_model import LinearRegression; LinearRegression().fit(y, y)",
    "from sklearn.linear_model import LinearRegression; LinearRegression().fit([[1, 2], [3]], [1, 2])",
    "from sklearn.linear_model import SGDClassifier; SGDClassifier(loss='logistic').fit(X, y)",
    "from sklearn.metrics import confusion_matrix; confusion_matrix(y)",
    "class LinearRegression:\n    def __init__(self): pass\nLinearRegression(normalize=True)",
    "def mean_squared_error(a, b): pass\nmean_squared_error(y, y, squared=False)",
    "def confusion_matrix(a, b): pass\nconfusion_matrix(y, y, [0, 1])",
    "class DataFrame: pass\nDataFrame().append(1)",
    "from scipy import stats; stats.nrom",
    "plt.plot(y, colour='red')",
    "plt.style.use('seabron')",
    "torch.ones(2, 3) @ torch.ones(2, 3)",
    "torch.nn.Linear(2, 2, verbose=True)",
    "torch.nn.Relu()",
    "float(torch.ones(2))",
    "torch.nn.Linear(2, 2).load_state_dict({})",
    "import pickle; pickle.loads(b'junk')",
    "from collections import Iterabel",
    "import my_helpers",
    "1 / 0",
]
