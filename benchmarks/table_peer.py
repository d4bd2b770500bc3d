"""scikit-learn's usual pipeline: impute, one-hot, scale, fit. As a script: FILE MODEL."""

import sys
import warnings

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

PEERS = {  # for amounts, and for classes
    "auto": (RidgeCV, lambda: LogisticRegression(max_iter=1000)),
    "mlp": (lambda: MLPRegressor(random_state=0), lambda: MLPClassifier(random_state=0)),
}


def fitted(estimator, x, y):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categories = make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (categories, make_column_selector(dtype_exclude="number")),
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return make_pipeline(encoder, estimator).fit(x, y)


if __name__ == "__main__":
    frame = pd.read_csv(sys.argv[1])
    target = frame.pop("y")
    fitted(PEERS[sys.argv[2]][target.dtype.kind not in "if"](), frame, target)
