"""python notebook_host.py NOTEBOOK TEST COHORT: run a notebook as Databricks would, on two catalog tables."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

from pyspark.sql import SparkSession

WIDGETS = {
    "embeddings": "default.test",
    "cohort_embeddings": "default.cohort",
    "group_by": "group",
    "out": str(Path("out").resolve()),
    "out_tables": "default.audit",
}

if __name__ == "__main__":
    notebook, test, cohort = sys.argv[1:]
    spark = SparkSession.builder.getOrCreate()
    spark.catalog.createTable(WIDGETS["embeddings"], test, "parquet")
    spark.catalog.createTable(WIDGETS["cohort_embeddings"], cohort, "parquet")
    widgets = SimpleNamespace(text=lambda name, default, label: WIDGETS[name], get=WIDGETS.__getitem__)
    provided = {
        "spark": spark,
        "dbutils": SimpleNamespace(widgets=widgets),
        "displayHTML": Path("displayed.html").write_text,
    }
    runpy.run_path(notebook, provided)["evaluation"].groups.to_json("step_by_step.json")
    spark.table("default.audit_groups").toPandas().to_json("catalog_groups.json")
