"""A new MI estimator is one formula and a name.

To put it in the benchmark's table, beside the built-in ones:

    python -m arpo.benchmarks --import examples/own_estimator.py -k leave_one_out

That also runs the shared property tests on it. A package can register it for good, with
an entry point in the group "arpo.mi_estimators".
"""

from arpo.estimators import (
    CriticEstimator,
    MIOutput,
    Scores,
    estimate_mi,
    known_distributions,
    mi_estimators,
)


@mi_estimators.register("leave_one_out")
class LeaveOneOut(CriticEstimator):
    """InfoNCE without the true pair in its denominator, and so without its ceiling."""

    def from_scores(self, scores: Scores) -> MIOutput:
        log_partition = scores.row_logsumexp(scores.matrix) - scores.counts.log()
        estimate = (scores.positive - log_partition).mean(-1)
        return MIOutput(estimate, -estimate)


if __name__ == "__main__":
    x, y = known_distributions()["gaussian_2"].sample(5000)
    print(estimate_mi(x, y, "leave_one_out"))
