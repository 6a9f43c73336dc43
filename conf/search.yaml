# A search of a gallery: fairnorm audit conf/search.yaml
# docs/search.md shows how to make the synthetic tables that it reads, and explains each key.
title: A watchlist of synthetic people

embeddings: ${DATA:-../data}/watchlist  # with a `role` column: gallery or probe
cohort_embeddings: ${DATA:-../data}/watchlist-cohort

task: identification
group_by: [group]
fpir: [1e-2, 1e-1]
rank: 1
non_mated: leave_out  # every probe's subject is enrolled, so each also searches without it
methods: [best]

out: ${OUT:-../audits}/watchlist
