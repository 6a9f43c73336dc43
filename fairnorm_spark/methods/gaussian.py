"""M5: the difference of the error rates, with each class taken to be normal."""

from dataclasses import dataclass

from scipy.special import ndtr

from fairnorm_spark.methods.base import FitContext, GroupScores
from fairnorm_spark.methods.curves import CheckedCurve
from fairnorm_spark.methods.requirements import require_std
from fairnorm_spark.stats.arrays import Floats


@dataclass(frozen=True)
class TwoGaussians(CheckedCurve):
    kind = "two-gaussians"
    positive = ("impostor_std", "genuine_std")

    impostor_mean: float
    impostor_std: float
    genuine_mean: float
    genuine_std: float

    def decision(self, scores: Floats) -> Floats:
        # Between the modes both terms are tiny, where Φ(genuine) + Φ(impostor) − 1 would cancel to 0.
        rejected: Floats = ndtr((scores - self.genuine_mean) / self.genuine_std)
        accepted: Floats = ndtr((self.impostor_mean - scores) / self.impostor_std)
        return rejected - accepted


def fit_two_gaussians(scores: GroupScores, context: FitContext) -> TwoGaussians:
    impostor, genuine, ddof = scores.impostor, scores.genuine, context.options.ddof
    impostor_std, genuine_std = require_std(impostor, ddof, "impostor"), require_std(genuine, ddof, "genuine")
    return TwoGaussians(impostor.mean, impostor_std, genuine.mean, genuine_std)
