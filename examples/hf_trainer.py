"""ARPO's parts inside a `transformers.Trainer`.

python examples/hf_trainer.py [MODEL]
"""

import sys
import tempfile

import transformers

from arpo.estimators import HSIC
from arpo.gate import policies
from arpo.perturb import Strategy, operators
from arpo.training import RobustTrainerMixin


class RobustTrainer(RobustTrainerMixin, transformers.Trainer):
    pass


def train(name, lr=1e-4):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    data = [
        {**tokenizer(f"the {thing} was {word}"), "labels": label, "domain": domain}
        for domain, things in enumerate(
            [("battery", "screen", "cable", "charger"), ("plot", "cast", "script", "ending")]
        )
        for label, words in enumerate([("terrible", "dull"), ("great", "lovely")])
        for thing in things
        for word in words
    ]
    transformers.set_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        trainer = RobustTrainer(
            transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2),
            transformers.TrainingArguments(
                folder,
                max_steps=40,
                learning_rate=lr,
                per_device_train_batch_size=16,
                remove_unused_columns=False,  # or the domain would be dropped
                save_strategy="no",
                report_to="none",
            ),
            train_dataset=data,
            processing_class=tokenizer,
            compute_metrics=lambda p: {
                "accuracy": (p.predictions.argmax(-1) == p.label_ids).mean()
            },
            strategy=Strategy([operators.create("fgsm", strength=0.05, norm="l2")]),
            gate=policies.create("dynamic", window=5, threshold=0.1),
            domain_penalty=HSIC(unbiased=True, normalize=True),
        )
        trainer.train()
        print(trainer.evaluate(data))
    return trainer


if __name__ == "__main__":
    print(train(*sys.argv[1:] or ["sentence-transformers/all-MiniLM-L6-v2"]).gate.events)
