"""A nonlinear probe over two layers: interp timing --scorer my_scorer.py:Trees"""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier


class Trees:
    layers = (1, 2)

    def fit(self, replies, labels):
        last = [reply.resid[-8:].flatten(1).numpy() for reply in replies]
        tokens_labels = np.repeat(labels, [len(states) for states in last])
        self.trees = HistGradientBoostingClassifier(max_iter=30, random_state=0)
        self.trees.fit(np.concatenate(last), tokens_labels)
        return self

    def score(self, reply):
        return self.trees.decision_function(reply.resid.flatten(1).numpy())
