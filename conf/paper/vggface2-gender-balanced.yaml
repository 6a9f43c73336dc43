# Table 4(b) of Linghu et al. (2024). See docs/reproducing.md.
title: VGGFace2 by gender, balanced

systems:
  E1:
    embeddings: ${PAPER_DATA}/vggface2/E1/test.parquet
    cohort_embeddings: ${PAPER_DATA}/vggface2/E1/cohort.parquet
  E2:
    embeddings: ${PAPER_DATA}/vggface2/E2/test.parquet
    cohort_embeddings: ${PAPER_DATA}/vggface2/E2/cohort.parquet
  E3:
    embeddings: ${PAPER_DATA}/vggface2/E3/test.parquet
    cohort_embeddings: ${PAPER_DATA}/vggface2/E3/cohort.parquet
  E4:
    embeddings: ${PAPER_DATA}/vggface2/E4/test.parquet
    cohort_embeddings: ${PAPER_DATA}/vggface2/E4/cohort.parquet
  E5:
    embeddings: ${PAPER_DATA}/vggface2/E5/test.parquet
    cohort_embeddings: ${PAPER_DATA}/vggface2/E5/cohort.parquet

protocols:
  vggface2-gender-balanced:
    group_by: [gender]
    enrolment: 5  # one gallery sample and five probes for each subject
    pairs: {balanced: 180000}

methods: [FSN, M1, M1.1, M1.2, M2, M2.1, M2.2, M3, M4, M5]
fmr: [1e-3]
out: ${PAPER_OUT:-audits}/vggface2-gender-balanced

# The conventions of the authors' code.
ddof: 1
platt_l2: 1
epsilon: 1e-5
