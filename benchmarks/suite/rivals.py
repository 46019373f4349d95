"""What a user would do without arpo, on e5-small-v2 at 512 tokens and with every training row.

Each function takes a setting and a seed, trains, and returns a function from texts to labels.
"""

import functools
import tempfile

import numpy as np
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler
from sklearn.utils import compute_sample_weight

from benchmarks.suite.settings import texts_of

BACKBONE = "intfloat/e5-small-v2"
_PREFIX = "query: "
_PENALTIES = np.logspace(-4, 1, 6)


def score(truth, said):
    """The mean of accuracy and macro F1, or for several labels of micro and macro F1."""
    if np.ndim(truth[0]) == 0:
        return (accuracy_score(truth, said) + f1_score(truth, said, average="macro")) / 2
    if isinstance(truth[0], list):
        flags = MultiLabelBinarizer().fit([*truth, *said])
        truth = flags.transform(truth)
        said = flags.transform(said)
    return np.mean([f1_score(truth, said, average=a, zero_division=0) for a in ("micro", "macro")])


def logistic_regression(setting, seed, *, balance_groups=False):
    features = _embedded(tuple(texts_of(setting.train)))
    head = fitted_head(features, setting.train, seed, balance_groups)
    return lambda texts: head(_embedded(tuple(texts)))


@functools.lru_cache(2)  # the seeds share a setting's rows
def _embedded(texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(BACKBONE)
    model = transformers.AutoModel.from_pretrained(BACKBONE)

    def mean_state(inputs):
        states = model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
        return torch.nn.functional.normalize(states.sum(1))

    return _in_batches(mean_state, tokenizer, texts).numpy()


def fitted_head(features, rows, seed, balance_groups=False):
    """Logistic regression, whose penalty four folds choose by `score`."""
    labels = [row["label"] for row in rows]
    regression = LogisticRegression(max_iter=300)
    options = {"scoring": lambda head, x, y: score(y, head.predict(x))}
    if isinstance(labels[0], list):
        flags = MultiLabelBinarizer().fit(labels)
        head = make_pipeline(StandardScaler(), OneVsRestClassifier(regression))
        grid = {"onevsrestclassifier__estimator__C": [*_PENALTIES, 100.0]}
        search = GridSearchCV(head, grid, cv=KFold(4, shuffle=True, random_state=seed), **options)
        search.fit(features, flags.transform(labels))
        return lambda new: list(map(list, flags.inverse_transform(search.predict(new))))
    weights = {}
    if balance_groups:
        groups = [f"{row['domain']} {row['label']}" for row in rows]
        weights["logisticregression__sample_weight"] = compute_sample_weight("balanced", groups)
        weight_of = dict(zip(map(bytes, features), *weights.values(), strict=True))
        options["scoring"] = lambda head, x, y: accuracy_score(
            y, head.predict(x), sample_weight=[weight_of[bytes(row)] for row in x]
        )
    folds = StratifiedKFold(4, shuffle=True, random_state=seed)
    head = make_pipeline(StandardScaler(), regression)
    search = GridSearchCV(head, {"logisticregression__C": _PENALTIES}, cv=folds, **options)
    return search.fit(features, labels, **weights).predict


def setfit(setting, seed):
    """As in its paper: one pass over 20 positive and 20 negative pairs a row, at most 150 steps."""
    import datasets
    import setfit

    model = setfit.SetFitModel.from_pretrained(BACKBONE)
    texts = [_PREFIX + text for text in texts_of(setting.train)]
    labels = np.unique([row["label"] for row in setting.train], return_inverse=True)[1].tolist()
    with tempfile.TemporaryDirectory() as folder:
        arguments = setfit.TrainingArguments(
            output_dir=folder,
            num_iterations=20,
            max_steps=min(150, 40 * len(texts) // 16),
            seed=seed,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        data = datasets.Dataset.from_dict({"text": texts, "label": labels})
        trainer = setfit.Trainer(model, arguments, train_dataset=data)
        trainer.train_embeddings(texts, labels, args=arguments)
    head = fitted_head(model.encode(texts), setting.train, seed)
    return lambda texts: head(model.encode([_PREFIX + text for text in texts]))


def fine_tuning(setting, seed):
    """Every weight, by `transformers.Trainer`: three passes in batches of 16 of like length."""
    transformers.set_seed(seed)
    names = sorted({row["label"] for row in setting.train})
    tokenizer = transformers.AutoTokenizer.from_pretrained(BACKBONE)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        BACKBONE, num_labels=len(names)
    )
    data = [
        {**_tokens(tokenizer, row["text"]), "label": names.index(row["label"])}
        for row in setting.train
    ]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=16,
            learning_rate=1e-4,
            warmup_ratio=0.1,
            group_by_length=True,
            seed=seed,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        collator = transformers.DataCollatorWithPadding(tokenizer)
        transformers.Trainer(model, arguments, collator, data).train()
    model.eval()

    def predict(texts):
        logits = _in_batches(lambda inputs: model(**inputs).logits, tokenizer, texts)
        return [names[index] for index in logits.argmax(1)]

    return predict


def _tokens(tokenizer, text):
    first, *second = [text] if isinstance(text, str) else text
    return tokenizer(_PREFIX + first, *second, truncation=True, max_length=512)


@torch.no_grad()
def _in_batches(run, tokenizer, texts):
    tokens = [_tokens(tokenizer, text) for text in texts]
    order = torch.tensor([len(row["input_ids"]) for row in tokens]).argsort()
    parts = [
        run(tokenizer.pad([tokens[index] for index in batch], return_tensors="pt"))
        for batch in order.split(16)
    ]
    return torch.cat(parts)[order.argsort()]
