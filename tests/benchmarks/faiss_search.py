"""The rival of a search: read the same Parquet file, search faiss's exact index, and count the errors.

python -m tests.benchmarks.faiss_search FILE FPIR
"""

import sys

import faiss
import numpy as np
import pyarrow.parquet as pq

from tests.benchmarks.watching import CORES


def main(file, fpir):
    faiss.omp_set_num_threads(CORES)
    table = pq.read_table(file, columns=["subject_id", "role", "embedding"])
    index = faiss.IndexFlatIP(len(table["embedding"][0]))
    is_probe = table["role"].to_numpy() == "probe"
    vectors = np.concatenate([part.flatten().to_numpy() for part in table["embedding"].chunks]).reshape(
        len(table), -1
    )
    faiss.normalize_L2(vectors)
    index.add(vectors[~is_probe])
    scores, places = index.search(vectors[is_probe], 1)

    subject = table["subject_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    probes, gallery, scores = subject[is_probe], subject[~is_probe], scores[:, 0]
    mated = np.isin(probes, gallery)
    threshold = np.sort(scores[~mated])[-int(fpir * (~mated).sum())]
    found = (gallery[places[:, 0]] == probes) & (scores >= threshold)
    print((scores[~mated] >= threshold).sum(), (mated & ~found).sum())


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
