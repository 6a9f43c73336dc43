"""`csls` and `fair-csls`, which need no group label when scoring: `s − ½(o(gallery) + o(probe))`.

For `csls` (Conneau et al., 2018), o(x) is the mean of x's highest scores against the cohort, so a face that
is like many others must score higher to match. `fair-csls` weighs that, and adds a term from `fair_csls.py`.
"""

from fairnorm_spark.methods.base import ROLES, Profile, SampleMethod

CSLS = SampleMethod(
    name="csls",
    description="less each sample's likeness to its nearest neighbours",
    profiles=tuple(Profile("neighbours", role) for role in ROLES),
)
FAIR_CSLS = SampleMethod(
    name="fair-csls",
    description="csls, and an offset for the groups that a sample resembles",
    profiles=tuple(Profile("fair", role) for role in ROLES),
    uses_fit_fmr=True,
)
