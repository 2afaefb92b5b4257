"""A trained `cv2.ml.SVM` as the vector that `setSVMDetector` takes."""

from typing import Any

import numpy as np

_LINEAR = 0  # cv2.ml.SVM_LINEAR
_CLASSIFIERS = (100, 101)  # cv2.ml.SVM_C_SVC and SVM_NU_SVC


def weights_and_bias(svm: Any) -> np.ndarray:
    """Of a classifier's two classes, the one with the greater label is the object: 1 beside 0 or -1."""
    if not svm.isTrained():
        raise ValueError("the SVM is not trained: call its train method first")
    if svm.getKernelType() != _LINEAR:
        raise ValueError("only a linear SVM is a vector of weights: train it with setKernel(cv2.ml.SVM_LINEAR)")
    vectors = svm.getSupportVectors()  # OpenCV sums a linear SVM's into one for each pair of classes
    if len(vectors) != 1:
        raise ValueError("the SVM has more than two classes: train it on objects and background alone")
    rho, alpha, _ = svm.getDecisionFunction(0)
    decision = np.append(alpha.item() * vectors[0], -rho)
    # A classifier's decision is positive for the lesser label; that of a regression is the value itself.
    return -decision if svm.getType() in _CLASSIFIERS else decision
