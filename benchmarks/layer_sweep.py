"""The cross-validated layer sweep, beside a plain scikit-learn loop on the same states and folds.

    python -m benchmarks.layer_sweep [--rows 900 --layers 29 --width 3584]

Leave the BLAS thread variables unset, as a user would. scikit-learn's default tolerance stops
short of the optimum, so a converged fit on a few layers is compared too, and not timed.
"""

import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import tyro
from jaxtyping import Bool, Float, Int
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from interp.probes.crossfit import out_of_fold
from interp.stats.resampling import group_folds

FACTORS = 200
CONVERGED_EVERY = 10


def states(
    labels: Bool[np.ndarray, "row"], width: int, signal: float, rng: np.random.Generator
) -> Float[np.ndarray, "row d_model"]:
    """Correlated features with a power-law spectrum, as a residual stream has."""
    factors = rng.standard_normal((len(labels), FACTORS))
    factors[:, :20] += signal * labels[:, None]
    mixing = rng.standard_normal((FACTORS, width)) / np.arange(1, FACTORS + 1)[:, None] ** 0.7
    noise = 0.3 * rng.standard_normal((len(labels), width))
    return np.asarray(factors @ mixing + noise, dtype=np.float32)


def plain(
    x: Float[np.ndarray, "row d_model"],
    labels: Bool[np.ndarray, "row"],
    folds: Int[np.ndarray, "row"],
    tolerance: float = 1e-4,
) -> Float[np.ndarray, "row"]:
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=tolerance, max_iter=5000))
    cv = PredefinedSplit(folds)
    return np.asarray(cross_val_predict(model, x, labels, cv=cv, method="decision_function"))


def plain_on_one_thread(
    x: Float[np.ndarray, "row d_model"],
    labels: Bool[np.ndarray, "row"],
    folds: Int[np.ndarray, "row"],
) -> Float[np.ndarray, "row"]:
    with threadpool_limits(1):
        return plain(x, labels, folds)


def main(rows: int = 900, layers: int = 29, width: int = 3584, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < 0.25
    folds = group_folds(labels, None)
    sweeps: dict[str, Callable[..., np.ndarray]] = {
        "interp": out_of_fold,
        "scikit-learn": plain,
        "scikit-learn, one thread": plain_on_one_thread,
    }
    seconds: dict[str, float] = defaultdict(float)
    aucs: dict[str, list[float]] = defaultdict(list)
    converged = []
    for layer in range(layers):
        x = states(labels, width, 0.5 * (layer + 1) / layers, rng)
        for name, sweep in sweeps.items():
            start = time.perf_counter()
            logits = sweep(x, labels, folds)
            seconds[name] += time.perf_counter() - start
            aucs[name].append(roc_auc_score(labels, logits))
        if layer % CONVERGED_EVERY == 0:
            with threadpool_limits(1):
                converged.append(roc_auc_score(labels, plain(x.astype(float), labels, folds, 1e-8)))
    ours = np.array(aucs["interp"])
    print(f"{rows} rows, {layers} layers, width {width}, five folds")
    print(f"interp: {seconds['interp']:.1f} s, AUCs from {ours.min():.3f} to {ours.max():.3f}")
    for name in list(sweeps)[1:]:
        print(
            f"{name}: {seconds[name]:.1f} s, of which interp takes "
            f"{seconds['interp'] / seconds[name]:.2f}; "
            f"AUCs differ by at most {np.abs(ours - aucs[name]).max():.4f}"
        )
    difference = np.abs(ours[::CONVERGED_EVERY] - converged).max()
    print(
        f"scikit-learn, converged, {len(converged)} layers: AUCs differ by at most {difference:.5f}"
    )


if __name__ == "__main__":
    tyro.cli(main)
