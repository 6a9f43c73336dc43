# Table 4(f) of Linghu et al. (2024). See docs/reproducing.md.
title: RFW, random pairs

systems:  # E4 was trained on MS1M, of which RFW is a part
  E1:
    embeddings: ${PAPER_DATA}/rfw/E1/test.parquet
    cohort_embeddings: ${PAPER_DATA}/rfw/E1/cohort.parquet
  E2:
    embeddings: ${PAPER_DATA}/rfw/E2/test.parquet
    cohort_embeddings: ${PAPER_DATA}/rfw/E2/cohort.parquet
  E3:
    embeddings: ${PAPER_DATA}/rfw/E3/test.parquet
    cohort_embeddings: ${PAPER_DATA}/rfw/E3/cohort.parquet
  E5:
    embeddings: ${PAPER_DATA}/rfw/E5/test.parquet
    cohort_embeddings: ${PAPER_DATA}/rfw/E5/cohort.parquet

protocols:
  rfw-random:
    group_by: [ethnicity]
    pairs: {random: 3000, match: [gender], repeats: 5}
    cohort_pairs: {random: 5000, match: [gender]}

methods: [FSN, M1, M1.1, M1.2, M2, M2.1, M2.2, M3, M4, M5]
fmr: [1e-3]
out: ${PAPER_OUT:-audits}/rfw-random

# The conventions of the authors' code.
ddof: 1
platt_l2: 1
epsilon: 1e-5
