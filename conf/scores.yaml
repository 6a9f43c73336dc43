# A vendor's distances, judged at the threshold in use: fairnorm audit conf/scores.yaml
# Relative paths start from this file's folder. docs/configuration.md lists every key.
title: Vendor audit at the production threshold

systems:
  vendor:
    scores: ${DATA:-../data}/vendor.csv
    samples: ${DATA:-../data}/people.csv  # sample_id, subject_id, gender, age_band
    columns: {gallery_id: enrolled, probe_id: attempt, score: distance}  # ours: theirs
    score_type: distance
    threshold: 0.42

protocols:
  gender:
    group_by: [gender]
  gender-and-age:
    group_by: [gender, age_band]

methods: []  # only the baseline, so no cohort is needed
on_invalid: reject  # a genuine attempt with no score is a false non-match
policy: policies/nist-800-63a.yaml

out: ../audits/vendor-{date}
