from arpo.search import Choice, Float, Study

SPACE = {
    "on": Choice([False, True]),
    "strength": Float(0, 1, when={"on": True}),
    "a": Float(0, 1),
    "b": Float(0, 1),
}
LINE = {"x": Float(0, 1)}
GOALS = {"gain": "max", "cost": "min"}


def black_box(params):
    strength = params.get("strength", 0)
    return {
        "gain": 1 + strength**0.5 - 3 * (params["a"] - 0.3) ** 2 - 3 * (params["b"] - 0.7) ** 2,
        "cost": strength,
    }


def run(study, trials, score=black_box):
    for _ in range(trials):
        trial = study.ask()
        study.tell(trial, score(trial.params))
    return study


def along_a_line(xs, score, objectives=GOALS, **options):
    study = Study(LINE, objectives, **options)
    for x in xs:
        study.add({"x": x}, score(x))
    return study


def with_scores(scores, objectives=GOALS, **options):
    study = Study(LINE, objectives, **options)
    for index, row in enumerate(scores):
        study.add({"x": index / len(scores)}, dict(zip(objectives, row, strict=True)))
    return study


def numbers(trials):
    return [trial.number for trial in trials]
