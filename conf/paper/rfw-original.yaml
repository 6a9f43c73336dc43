# Table 4(e) of Linghu et al. (2024). See docs/reproducing.md.
title: RFW, original pairs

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
  rfw-original:
    group_by: [ethnicity]
    pairs: ${PAPER_DATA}/rfw/original-pairs.parquet
    # The paper ranks the cohort's pairs with a sixth network, for which E3 stands in.
    cohort_pairs: {hardest: 5000, system: E3}

methods: [FSN, M1, M1.1, M1.2, M2, M2.1, M2.2, M3, M4, M5]
fmr: [1e-3]
out: ${PAPER_OUT:-audits}/rfw-original

# The conventions of the authors' code.
ddof: 1
platt_l2: 1
epsilon: 1e-5
