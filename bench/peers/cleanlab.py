"""cleanlab's label issues, the surest first, from logistic regression in five folds."""

import json
import sys

import numpy as np
from cleanlab.filter import find_label_issues  # type: ignore[import-not-found]
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

if __name__ == "__main__":
    data, found = np.load(sys.argv[1]), []
    for labels in data["labels"]:
        model = LogisticRegression(C=10, max_iter=300)
        chances = cross_val_predict(model, data["vectors"], labels, method="predict_proba")
        issues = find_label_issues(
            labels, chances, return_indices_ranked_by="self_confidence", n_jobs=1
        )
        found.append(issues.tolist())
    print(json.dumps(found))
