"""How strongly some scores suggest a fault in the labels, judged by the data's own score distributions.

A strength is roughly the natural log of the odds of a fault. It ranks suspects, and cuts their list short.
docs/explanations.md gives the reasoning.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.stats.arrays import Floats

# The prior odds that a given sample is misfiled, or that a given subject has a second id.
_PRIOR = math.log(1 / 200)
LEAST_STRENGTH = math.log(1 / 20)
_SURE = 100.0  # the strength of a duplicate, above that of any other suspect
_TINY = 1e-12


@dataclass(frozen=True)
class ScoreScale:
    """A system's typical impostor and genuine raw scores, by which suspected labelling faults are rated.

    `impostor` and `genuine` map a probability, such as 0.25, to that quantile. Higher means more alike. The
    `of_` methods give a strength of suspicion, which is roughly the log odds of a fault.
    """

    impostor: dict[float, float]
    genuine: dict[float, float]
    perfect: float | None  # the score of a sample with itself, where that is the same for all
    subjects: float  # how many others a subject is compared with

    @property
    def alike(self) -> float:
        """The lower quartile of the genuine scores, above which two people look like one person."""
        return self.genuine[0.25]

    @property
    def plausible(self) -> float:
        """The 5th percentile of the genuine scores, above which a pair could well be genuine."""
        return self.genuine[0.05]

    def duplicate_from(self, *, genuine: bool) -> float:
        """Return the score above which two samples are suspected to be copies of one image.

        It is 95% of the way from the median genuine score to a perfect one. With no known perfect score it is
        the genuine scores' 99.9th percentile or, for a `genuine` pair, their far-out fence if that is higher.
        """
        typical = self.genuine[0.5]
        spread = self.genuine[0.75] - self.genuine[0.25]
        if self.perfect is not None:
            return self.perfect - (self.perfect - typical) / 20
        # Tukey's far-out fence; or, for two people, more alike than one person's own samples ever are.
        fence = self.genuine[0.75] + 3 * spread
        return max(fence, self.genuine[0.999]) if genuine else self.genuine[0.999]

    def _high_surprise(self, scores: Floats) -> Floats:
        """Estimate how rare each score is for an impostor pair: −log of the share that score this high.

        It assumes an exponential tail through the impostor scores' 99th and 99.9th percentiles.
        """
        start, end = self.impostor[0.99], self.impostor[0.999]
        return math.log(100) + math.log(10) * (scores - start) / max(end - start, _TINY)

    def _low_surprise(self, scores: Floats) -> Floats:
        """Estimate how rare each score is for a genuine pair: −log of the share that score this low.

        It assumes an exponential tail through the genuine scores' 25th and 5th percentiles. A score below the
        impostor median counts as that median.
        """
        start, end = self.genuine[0.25], self.genuine[0.05]
        steps = (start - np.maximum(scores, self.impostor[0.5])) / max(start - end, _TINY)
        surprise: Floats = np.maximum(math.log(4) + math.log(5) * steps, 0)
        return surprise

    def of_duplicate(self, scores: Floats, genuine: Floats) -> Floats:
        """Return the strength of suspicion by which to rank pairs that look like copies of one image.

        It rises with the score, and outranks that of any other kind of suspect. `genuine` holds 1 or 0, and
        copies that are filed under two subjects (0) come first.
        """
        closeness = (scores - self.impostor[0.5]) / max(self.genuine[0.5] - self.impostor[0.5], _TINY)
        strength: Floats = _SURE * (2 - genuine) + closeness
        return strength

    def of_two_ids(self, medians: Floats, pairs: Floats) -> Floats:
        """Return the rough log odds that two subject ids are one person, for each couple of subjects.

        `medians` is the median score of the pairs between the two, and `pairs` is their number.
        """
        # About half of an impostor score's variance comes from the two samples, which many pairs average out.
        centre = self.impostor[0.5]
        spread = np.sqrt((1 + 1 / np.sqrt(pairs)) / 2)
        strength = self._high_surprise(centre + (medians - centre) / spread) - self._low_surprise(medians)
        # Couples with many pairs are few, so fewer of them can be this alike by chance.
        return np.asarray(np.minimum(_PRIOR - np.log(np.maximum(self.subjects / pairs, 1)) + strength, _SURE))

    def of_wrong_subject(
        self, genuine_mean: Floats, peers_mean: Floats, best_impostor: Floats, lookalikes: Floats
    ) -> Floats:
        """Return, for each sample, the rough log odds that it is filed under the wrong subject.

        `genuine_mean` is the mean of its genuine scores, and `peers_mean` that of its subject's other genuine
        pairs. It looks like `lookalikes` other subjects, of which the closest scores `best_impostor`. A
        figure that does not exist is NaN.
        """
        apart = self._low_surprise(genuine_mean) - np.maximum(self._high_surprise(genuine_mean), 0)
        # If the subject's other samples disagree too, or there are none, this one may not be the odd one.
        doubt = np.where(
            np.isnan(peers_mean), math.log(2), np.maximum(self._low_surprise(peers_mean) - math.log(4), 0)
        )
        match = self._high_surprise(best_impostor) - np.log(self.subjects * np.maximum(lookalikes, 1) ** 2)
        # A misfiled sample mostly has its own subject somewhere. With none in sight, it may just be poor.
        match = np.where(np.isnan(match), -math.log(3), np.clip(match, 0, np.maximum(apart, 0)))
        strength: Floats = np.minimum(_PRIOR + apart - doubt + match, _SURE)
        return strength
