"""What a user would do without arpo. Each trains on all the source's rows, with a tuned penalty."""

import tempfile

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import compute_sample_weight


def tuned_logistic_regression(features, rows, by_domain=False):
    """Its penalty is chosen on each source held out in turn, or with one source on four folds.

    Every label counts alike, or with `by_domain` every pairing of a domain and a label.
    """
    labels, domains = [row.label for row in rows], [row.domain for row in rows]
    folds = LeaveOneGroupOut() if len(set(domains)) > 1 else StratifiedKFold(4)
    model = make_pipeline(
        StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=500)
    )
    grid = {"logisticregression__C": np.logspace(-5, 0, 11)}
    search = GridSearchCV(model, grid, scoring="balanced_accuracy", cv=folds)
    groups = [f"{row.domain} {row.label}" if by_domain else "" for row in rows]
    weights = {"logisticregression__sample_weight": compute_sample_weight("balanced", groups)}
    return search.fit(features, labels, groups=domains, **weights).best_estimator_


def logistic_regression(predictor, rows, by_domain):
    """Makes it the head of a frozen model's `predictor`, so that it faces the same attacks."""
    features = predictor.features(rows)["head"].numpy()
    scaler, model = tuned_logistic_regression(features, rows, by_domain)
    weight, bias = torch.tensor(model.coef_.T), torch.tensor(model.intercept_)
    if len(bias) == 1:
        weight, bias = torch.cat([0 * weight, weight], 1), torch.cat([0 * bias, bias])
    assert list(model.classes_) == predictor.task.labels
    standard = {"centre": torch.tensor(scaler.mean_), "scale": torch.tensor(scaler.scale_)}
    linear = {"invariant": weight, "weight": torch.eye(len(bias)), "bias": bias}
    predictor.model.readout(0).load(standard | linear)


def setfit_accuracy(backbone, rows, target, max_length, seed):
    """One step of 16 pairs for every 16 rows, which is about the work of ARPO's tuning."""
    import datasets
    import setfit

    def texts(examples):
        return [backbone.input_prefix + row.text for row in examples]

    model = setfit.SetFitModel.from_pretrained(backbone.name)
    model.model_body.max_seq_length = max_length
    labels = np.unique([row.label for row in rows], return_inverse=True)[1].tolist()
    with tempfile.TemporaryDirectory() as folder:
        arguments = setfit.TrainingArguments(
            output_dir=folder,
            max_steps=round(0.9 * len(rows) / 16),
            num_iterations=1,
            seed=seed,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        data = datasets.Dataset.from_dict({"text": texts(rows), "label": labels})
        trainer = setfit.Trainer(model, arguments, train_dataset=data)
        trainer.train_embeddings(texts(rows), labels, args=arguments)
    head = tuned_logistic_regression(model.encode(texts(rows)), rows)
    return head.score(model.encode(texts(target)), [row.label for row in target])
