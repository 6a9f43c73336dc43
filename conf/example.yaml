# Two face models, each audited by gender and by ethnicity: fairnorm audit conf/example.yaml
# Relative paths start from this file's folder. docs/configuration.md lists every key.
title: Face models by gender and ethnicity

systems:
  current:
    embeddings: ${DATA:-../data}/current/test.parquet
    cohort_embeddings: ${DATA:-../data}/current/cohort.parquet
  candidate:
    embeddings: ${DATA:-../data}/candidate/test.parquet
    cohort_embeddings: ${DATA:-../data}/candidate/cohort.parquet

protocols:
  gender:
    group_by: [gender]
  ethnicity:
    group_by: [ethnicity]
    max_samples: 20  # so that a few much-photographed people do not dominate

methods: [M1.1, M3, M4, tail, FSN]  # the baseline always runs
fmr: [1e-3, 1e-4]
recommend: true

out: ../audits/{date}
history: ../audits/history
