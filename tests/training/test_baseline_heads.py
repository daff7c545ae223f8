import numpy as np
import pytest
import torch
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from medswarm.models.baseline_heads import HEADS
from medswarm.training.baseline_heads import MARGIN_GAIN, RIDGE_GAIN, fit_baseline
from medswarm.training.prototypes import assign_prototypes

LABELS = np.tile(np.arange(3), 100)
FEATURES, TEST_FEATURES = (
    (3 * np.eye(9)[LABELS] + np.random.default_rng(seed).normal(5, 1, (300, 9))).astype(np.float32)
    for seed in (0, 1)
)
SCALER = StandardScaler().fit(FEATURES)
X_TRAIN, X_TEST = SCALER.transform(FEATURES), SCALER.transform(TEST_FEATURES)
PROTOTYPES = assign_prototypes(FEATURES, LABELS, np.arange(300))


def compute_logits(name, features=FEATURES, test_features=TEST_FEATURES, drop_constant=True):
    head = fit_baseline(name, features, LABELS, PROTOTYPES, drop_constant, seed=0)
    return head(torch.from_numpy(test_features)).numpy()


@pytest.mark.parametrize("name", HEADS)
def test_head_separates_gaussian_classes(name):
    assert np.mean(compute_logits(name).argmax(1) == LABELS) > 0.88


def test_heads_match_scikit_learn_on_prototypes():
    centers, one_hot = PROTOTYPES.weights @ X_TRAIN, np.eye(3)[LABELS]
    nystroem = Nystroem(gamma=1 / 9, n_components=len(centers)).fit(centers.astype(float))
    train, test = nystroem.transform(X_TRAIN), nystroem.transform(X_TEST)
    margins = OneVsRestClassifier(SVC(kernel="linear")).fit(train, LABELS).decision_function(test)
    assert compute_logits("svm") / MARGIN_GAIN == pytest.approx(margins, abs=2e-2)
    ridge = Ridge(fit_intercept=False).fit(train, one_hot).predict(test)
    assert compute_logits("kernel_elm") / RIDGE_GAIN == pytest.approx(ridge, abs=5e-3)
    votes = KNeighborsClassifier(15).fit(centers, LABELS[PROTOTYPES.weights.argmax(1)]).predict_proba(X_TEST)
    assert np.exp(compute_logits("knn")) == pytest.approx(15 * votes + 0.1, abs=1e-4)
    bayes = GaussianNB(var_smoothing=1e-2).fit(X_TRAIN, LABELS).predict_log_proba(X_TEST)
    actual = torch.from_numpy(3 * compute_logits("naive_bayes")).log_softmax(1).numpy()
    assert actual == pytest.approx(bayes, abs=1e-3)


def test_prototypes_retain_accuracy_of_exact_estimators():
    predictions = {
        "svm": OneVsRestClassifier(SVC(gamma="auto")).fit(X_TRAIN, LABELS).predict(X_TEST),
        "kernel_elm": KernelRidge(kernel="rbf").fit(X_TRAIN, np.eye(3)[LABELS]).predict(X_TEST).argmax(1),
        "knn": KNeighborsClassifier(15).fit(X_TRAIN, LABELS).predict(X_TEST),
    }
    for name, predicted in predictions.items():
        assert np.mean(compute_logits(name).argmax(1) == LABELS) > np.mean(predicted == LABELS) - 0.02


@pytest.mark.parametrize("name", HEADS)
def test_head_stores_no_training_features(name):
    head = fit_baseline(name, FEATURES, LABELS, PROTOTYPES, True, seed=0)
    vectors = torch.cat([buffer.view(-1, 9) for buffer in head.buffers() if buffer.shape[-1] == 9])
    assert torch.cdist(vectors, torch.from_numpy(np.concatenate([X_TRAIN, FEATURES]))).min() > 0.3


def test_prototypes_weight_patients_equally_in_disjoint_cohorts():
    groups = np.random.default_rng(0).zipf(1.1, 300) % 17  # unequal sizes, in several classes
    weights, cohort_size = assign_prototypes(FEATURES, LABELS, groups)
    assert cohort_size == 5 and ((weights > 0).sum(0) == 1).all()
    by_patient = weights @ np.eye(3 * 17)[17 * LABELS + groups]
    for row in by_patient:
        [members] = row.nonzero()
        assert len(members) >= 5 and len(set(members // 17)) == 1
        assert row[members] == pytest.approx(1 / len(members))
    assert np.unique(by_patient > 0, axis=0).sum(0).max() == 1


def test_cohort_size_counts_patients_of_smallest_class():
    groups = np.where(LABELS == 2, np.arange(300) % 2, np.arange(300))
    assert assign_prototypes(FEATURES, LABELS, groups).cohort_size == 2


@pytest.mark.parametrize("name", HEADS)
def test_constant_feature_is_dropped_by_default(name):
    features, constant = FEATURES.copy(), TEST_FEATURES.copy()
    features[:, 8] = constant[:, 8] = 1
    assert np.array_equal(compute_logits(name, features, constant), compute_logits(name, features))
    if name != "knn":  # a constant training feature adds the same amount to every distance
        retained = compute_logits(name, features, constant, drop_constant=False)
        assert not np.allclose(retained, compute_logits(name, features, drop_constant=False))
