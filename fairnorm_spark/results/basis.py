"""Whether conclusions rest on the FNMR over pairs or, where a few people have most of those, per person."""

import pandas as pd

PAIRS, PEOPLE = "pairs", "people"


def as_judged(summary: pd.DataFrame, groups: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return one case's `summary` and `groups` with FNMR, TMR and WERM per person, if it is judged that way.

    That is so if `fnmr_basis` is `people`, as when a few people have most of the genuine pairs. The figures
    per person then overwrite `fnmr`, `tmr` and `werm`, with their intervals and differences, and the counts
    stay. Otherwise both tables come back unchanged.
    """
    if "fnmr_basis" not in summary or not summary["fnmr_basis"].eq(PEOPLE).any():
        return summary, groups
    ends = {"": "", "_low": "_high", "_high": "_low"}  # the low end of a TMR is the high end of its FNMR
    overall, by_group = {}, {}
    for end, opposite in ends.items():
        overall[f"tmr{end}"] = 1 - summary[f"fnmr_per_person{opposite}"]
        overall[f"tmr_difference{end}"] = -summary[f"fnmr_per_person_difference{opposite}"]
        overall[f"werm{end}"] = summary[f"werm_per_person{end}"]
        overall[f"werm_difference{end}"] = summary[f"werm_per_person_difference{end}"]
        by_group[f"fnmr{end}"] = groups[f"fnmr_per_person{end}"]
    overall["werm_noise_floor"] = summary["werm_per_person_noise_floor"]
    return summary.assign(**overall), groups.assign(**by_group)
